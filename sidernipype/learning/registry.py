"""Every method, by its name."""

from importlib import import_module

from sidernipype.learning.method import Method
from sidernipype.learning.methods import METHOD_NAMES

METHODS: dict[str, Method] = {
    name: import_module(f"sidernipype.learning.methods.{name.replace('-', '_')}").METHOD
    for name in METHOD_NAMES
}
#: The methods that stand beside every result.
REFERENCES = ("sider-alone", "svm-centered", "svm")
