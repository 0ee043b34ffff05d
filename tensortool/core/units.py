"""Units of length and time, under the names that OME gives them."""

# Each unit's kind, its size in metres or seconds, and its other names. The first is OME-Zarr's.
_UNITS: dict[str, tuple[str, float, tuple[str, ...]]] = {
    "km": ("length", 1e3, ("kilometer",)),
    "m": ("length", 1.0, ("meter", "metre")),
    "cm": ("length", 1e-2, ("centimeter",)),
    "mm": ("length", 1e-3, ("millimeter",)),
    "µm": ("length", 1e-6, ("micrometer", "micron", "um", "\u03bcm", "\\u00B5m")),
    "nm": ("length", 1e-9, ("nanometer",)),
    "Å": ("length", 1e-10, ("angstrom", "\\u00C5")),
    "pm": ("length", 1e-12, ("picometer",)),
    "inch": ("length", 0.0254, ("inch", "in", "inche")),
    "ft": ("length", 0.3048, ("foot",)),
    "h": ("time", 3600.0, ("hour", "hr")),
    "min": ("time", 60.0, ("minute",)),
    "s": ("time", 1.0, ("second", "sec")),
    "ms": ("time", 1e-3, ("millisecond", "msec")),
    "µs": ("time", 1e-6, ("microsecond", "usec", "us")),
}


def unit_named(name: object) -> str | None:
    """Return our name for a file's unit. One that is not known keeps the file's."""
    if not isinstance(name, str) or not name.isprintable() or name in ("", "unknown"):
        return None
    spellings = {name, name.removesuffix("s")} if len(name) > 4 else {name}
    return next((unit for unit, (*_, names) in _UNITS.items() if spellings & set(names)), name)


def long_name(unit: str | None) -> str | None:
    """Spell a unit out, as in "micrometer", if it is known."""
    return _UNITS[unit][2][0] if unit in _UNITS else None


def ratio(unit: str | None, other: str | None) -> float | None:
    """Return how many of `other` make one `unit`, or None if they cannot be compared."""
    if unit == other:
        return 1.0
    if unit in _UNITS and other in _UNITS and _UNITS[unit][0] == _UNITS[other][0]:
        return _UNITS[unit][1] / _UNITS[other][1]
    return None
