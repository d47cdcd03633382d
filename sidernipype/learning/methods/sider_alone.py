"""SIDeR without the sources, which shows what they add."""

from dataclasses import replace

from sidernipype.learning.methods import sider

METHOD = replace(sider.METHOD, summary="SIDeR with no help from other data", sources="ignored")
