"""Nipype workflows. The command runs these; there is no second pipeline."""

import atexit
import gc

# Searching for garbage among the libraries' objects, as they load and at exit, would take over a second.
_collects = gc.isenabled()
gc.disable()
try:
    from sidernipype.workflows.decoding import init_msl_wf, init_sider_wf
    from sidernipype.workflows.study import init_first_level_wf, init_study_wf
finally:
    if not gc.get_freeze_count():  # These two calls count all objects as old, without a search.
        gc.freeze()
        gc.unfreeze()
    atexit.register(gc.freeze)
    if _collects:
        gc.enable()

__all__ = ["init_first_level_wf", "init_msl_wf", "init_sider_wf", "init_study_wf"]
