"""One file for each method. It defines `METHOD`, and its name, with hyphens, is the method's.

Nothing is imported here, so that `--help` can list the names at once.
"""

from pkgutil import iter_modules

#: SIDeR comes first, because the first method of a run leads its report.
METHOD_NAMES = sorted(
    (module.name.replace("_", "-") for module in iter_modules(__path__)),
    key=lambda name: (not name.startswith("sider"), name),
)
