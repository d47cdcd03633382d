"""Nipype workflows. The command runs these; there is no second pipeline."""

from sidernipype.workflows.decoding import init_msl_wf, init_sider_wf
from sidernipype.workflows.study import init_first_level_wf, init_study_wf

__all__ = ["init_first_level_wf", "init_msl_wf", "init_sider_wf", "init_study_wf"]
