"""SIDeR without the sources, which shows what they add."""

from dataclasses import replace

from sidernipype.learning.methods import sider

METHOD = replace(sider.METHOD, summary="SIDeR on the target alone", sources="ignored")
