"""Reference systems, as GeoTIFF's keys and as well-known text (WKT), and telling them apart.

There is no database of systems here. A system is named by its EPSG code where the file gives that
or describes one of the commonest, and otherwise by a checksum of what defines it. So two systems
never share a name, though a rare one that is spelt in two ways may get two.
"""

import math
import re
import zlib
from typing import Any, NamedTuple

_MODEL, _RASTER, _GEOGRAPHIC, _DATUM, _ANGULAR_UNIT = 1024, 1025, 2048, 2050, 2054
_PROJECTED, _CITATION, _PROJECTION, _METHOD, _UNIT, _VERTICAL = 3072, 3073, 3074, 3075, 3076, 4096
_ELLIPSOID = range(2056, 2060)
_IS_PROJECTED, _IS_GEOGRAPHIC, _PIXEL_IS_AREA, _PIXEL_IS_POINT = 1, 2, 1, 2
_USER_DEFINED, _METRE, _DEGREE, _TRANSVERSE_MERCATOR = 32767, 9001, 9102, 1
# The tags that hold the values of keys which are no small numbers.
NUMBERS_TAG, TEXT_TAG = 34736, 34737
_ESRI = "ESRI PE String = "

_UNITS = {9001: "m", 9002: "ft", 9003: "US survey foot", 9036: "km"}
_METRES = {"m": 1, "ft": 0.3048, "US survey foot": 1200 / 3937, "km": 1000}
_WGS84, _WEB_MERCATOR = 4326, 3857
_GEOGRAPHIC_CODES = range(4000, 5000)
# The codes of the geographic systems, by their datums as EPSG and ESRI call them.
_DATUMS = {
    "wgs1984": _WGS84,
    **dict.fromkeys(("northamericandatum1983", "northamerican1983"), 4269),
    **dict.fromkeys(("europeanterrestrialreferencesystem1989", "etrs1989"), 4258),
}
# By geographic system and false northing: the code of UTM's zone 0, and the zones that have one.
_UTM = {
    (_WGS84, 0): (32600, range(1, 61)),
    (_WGS84, 1e7): (32700, range(1, 61)),
    (4269, 0): (26900, range(1, 24)),
    (4258, 0): (25800, range(28, 39)),
}
# The keys of a transverse Mercator projection's parameters, and their names in WKT.
_PARAMETERS = {
    3080: "centralmeridian",
    3081: "latitudeoforigin",
    3082: "falseeasting",
    3083: "falsenorthing",
    3092: "scalefactor",
}
_WKT_TOKEN = r'"((?:[^"]|"")*)"|(\w+)\s*[\[(]|([\])])|([^\s,"\[\]()]+)'
_WKT_GEOGRAPHIC = ("GEOGCS", "GEOGCRS", "GEODCRS")
# Elements that only describe. GDAL gives x and y in one order, whatever AXIS says.
_WKT_IDLE = ("AUTHORITY", "ID", "AXIS", "USAGE", "REMARK")
_WKT_NAMED_BY_NUMBERS = ("PROJCS", "GEOGCS", "SPHEROID", "PRIMEM", "UNIT")


class GeoKeys(NamedTuple):
    """The three tags in which a GeoTIFF describes its reference system."""

    directory: tuple[int, ...] = ()
    numbers: tuple[float, ...] = ()
    text: str = ""

    @classmethod
    def of_text(cls, text: str) -> "GeoKeys":
        """Describe the system that WKT or a code such as EPSG:4326 stands for."""
        if spelt := re.fullmatch(r"(?i)EPSG:(\d{4,5})", text):
            return cls._of_code(int(spelt[1]), int(spelt[1]) in _GEOGRAPHIC_CODES)
        root = _parse(text)
        if code := _code_of(root):
            horizontal = _horizontal(root)
            unit = next((key for key, name in _UNITS.items() if name == _unit_of(horizontal)), None)
            return cls._of_code(code, horizontal.keyword in _WKT_GEOGRAPHIC, unit)
        # This is how GDAL and ArcGIS store a system that the keys cannot express.
        citation = _ESRI + text.encode("ascii", "replace").decode().replace("|", " ") + "|"
        entries = {_MODEL: (0, 1, _USER_DEFINED), _CITATION: (TEXT_TAG, len(citation), 0)}
        return cls(_directory(entries), text=citation)

    @classmethod
    def _of_code(cls, code: int, is_geographic: bool, unit: int | None = None) -> "GeoKeys":
        keys = {_MODEL: _IS_PROJECTED, _PROJECTED: code, _UNIT: unit}
        if is_geographic:
            keys = {_MODEL: _IS_GEOGRAPHIC, _GEOGRAPHIC: code}
        return cls(_directory({key: (0, 1, value) for key, value in keys.items() if value}))

    @property
    def centre(self) -> float:
        """How far from its pixel's corner a whole raster coordinate lies."""
        return 0.5 if self._values().get(_RASTER) == _PIXEL_IS_POINT else 0.0

    @property
    def wkt(self) -> str | None:
        citation = str(self._values().get(_CITATION, ""))
        return citation.partition(_ESRI)[2].partition("|")[0] or None

    @property
    def unit(self) -> str | None:
        keys = self._values()
        if keys.get(_MODEL) == _IS_GEOGRAPHIC:
            return "degree"
        if _UNIT in keys:
            return _UNITS.get(keys[_UNIT])
        if root := self._root():
            return _unit_of(root)
        # A file need not repeat the unit of a system that has a code.
        code = keys.get(_PROJECTED, 0)
        is_utm = any(code - first in zones for first, zones in _UTM.values())
        return "m" if is_utm or code == _WEB_MERCATOR else None

    @property
    def system(self) -> str | None:
        """A name that no other system has, or None if the keys define none."""
        keys = self._defining()
        is_projected = self._values().get(_MODEL, _IS_GEOGRAPHIC) != _IS_GEOGRAPHIC
        if code := keys.get(_PROJECTED) or _utm_of_keys(keys):
            return f"EPSG:{code}"
        if root := self._root():
            return f"EPSG:{code}" if (code := _code_of(root)) else _named(_definition(root))
        if not is_projected and keys.keys() == {_GEOGRAPHIC}:
            return f"EPSG:{keys[_GEOGRAPHIC]}"
        if is_projected and not keys.keys() & {_METHOD, _PROJECTION} and self.text:
            keys[_CITATION] = self.text  # nothing but its name says which projection it is
        return _named((is_projected, sorted(keys.items()))) if keys else None

    def _values(self) -> dict[int, Any]:
        values: dict[int, Any] = {}
        entries = zip(*(self.directory[4 + field :: 4] for field in range(4)), strict=False)
        for key, home, count, value in entries:
            held = self.text if home == TEXT_TAG else self.numbers
            values[key] = held[value : value + count] if home else value
        return values

    def _defining(self) -> dict[int, Any]:
        """Return the keys of the horizontal system, without names, defaults and repetitions."""
        keys = {
            key: _rounded(value[0]) if isinstance(value, tuple) and len(value) == 1 else value
            for key, value in self._values().items()
            if _GEOGRAPHIC <= key < _VERTICAL and not isinstance(value, str)
        }
        defaults = {(_ANGULAR_UNIT, _DEGREE), (_UNIT, _METRE)}
        keys = {
            key: value
            for key, value in keys.items()
            if value not in (0, _USER_DEFINED) and (key, value) not in defaults
        }
        # EPSG numbers a datum 2000 above the geographic system that is based on it.
        if keys.get(_DATUM) in range(6000, 7000):
            keys.setdefault(_GEOGRAPHIC, keys[_DATUM] - 2000)
        repeated = (_DATUM, *_ELLIPSOID) if _GEOGRAPHIC in keys else ()
        return {key: value for key, value in keys.items() if key not in repeated}

    def _root(self) -> "_Element | None":
        try:
            return _parse(self.wkt) if self.wkt else None
        except ValueError:  # it is cut, as some programs do, and then counts as a name
            return None


def _directory(entries: dict[int, tuple[int, int, int]]) -> tuple[int, ...]:
    entries = entries | {_RASTER: (0, 1, _PIXEL_IS_AREA)}
    return (1, 1, 0, len(entries), *(n for key in sorted(entries) for n in (key, *entries[key])))


def _named(definition: object) -> str:
    return f"user-defined ({zlib.crc32(repr(definition).encode()):08x})"


def _rounded(number: float) -> float:
    return float(f"{number:.11g}")


def _utm_of_keys(keys: dict[int, Any]) -> int | None:
    datum, others = keys.get(_GEOGRAPHIC), keys.keys() - {_GEOGRAPHIC}
    if others == {_PROJECTION} and keys[_PROJECTION] in range(16001, 16161):
        is_south, zone = divmod(keys[_PROJECTION] - 16000, 100)
        first, zones = _UTM.get((datum or 0, is_south * 1e7), (0, ()))
        return first + zone if zone in zones else None
    if keys.get(_METHOD) == _TRANSVERSE_MERCATOR and others <= {_METHOD, *_PARAMETERS}:
        return _utm(datum, {name: keys[key] for key, name in _PARAMETERS.items() if key in keys})
    return None


def _utm(datum: int | None, parameters: dict[str, float]) -> int | None:
    """Return the code of a transverse Mercator projection in metres, if it is a zone of UTM."""
    rest = {name: value for name, value in parameters.items() if value}
    first, zones = _UTM.get((datum or 0, rest.pop("falsenorthing", 0)), (0, ()))
    zone = (rest.pop("centralmeridian", 0) + 183) / 6
    is_utm = rest == {"falseeasting": 500000, "scalefactor": 0.9996} and zone in zones
    return first + int(zone) if is_utm else None


class _Element(NamedTuple):
    """An element of WKT, as in `KEYWORD["name", 1.5, INNER[...]]`."""

    keyword: str
    values: list[Any]
    inner: list["_Element"]

    @property
    def name(self) -> str:
        """Its first value, without what ESRI and others spell differently."""
        name = str(self.values[0] if self.values else "").removeprefix("D_")
        return re.sub(r"[\W_]", "", name).lower()

    @property
    def number(self) -> float:
        return next((value for value in self.values if isinstance(value, float)), 0.0)

    def find(self, *keywords: str) -> "_Element":
        return next((e for e in self.inner if e.keyword in keywords), _Element("", [], []))


def _parse(text: str) -> _Element:
    open_elements = [_Element("", [], [])]
    for token in re.finditer(_WKT_TOKEN, text):
        quoted, keyword, closing, bare = token.groups()
        if keyword:
            open_elements[-1].inner.append(element := _Element(keyword.upper(), [], []))
            open_elements.append(element)
        elif closing and open_elements[1:]:
            open_elements.pop()
        elif bare and re.fullmatch(r"[-+]?(\d+\.?\d*|\.\d+)([eE][-+]?\d+)?", bare):
            open_elements[-1].values.append(_rounded(float(bare)))
        else:
            open_elements[-1].values.append(quoted or bare or "")
    whole = open_elements[-1]
    if whole.keyword or whole.values or not whole.inner:
        raise ValueError("the reference system is not in well-known text (WKT)")
    return whole.inner[0]


def _horizontal(root: _Element) -> _Element:
    """Leave out the heights of a compound system, which come last."""
    return root.inner[0] if root.keyword in ("COMPD_CS", "COMPOUNDCRS") and root.inner else root


def _code_of(root: _Element) -> int | None:
    root = _horizontal(root)
    match root.find("AUTHORITY", "ID").values:
        case ["EPSG", code, *_] if re.fullmatch(r"\d{4,5}(\.0)?", str(code)):
            return int(float(code)) if float(code) < _USER_DEFINED else None
    geographic = root if root.keyword == "GEOGCS" else root.find("GEOGCS")
    is_in_degrees = math.isclose(geographic.find("UNIT").number, math.radians(1), rel_tol=1e-6)
    if geographic.find("PRIMEM").number or not is_in_degrees:
        return None
    datum = _DATUMS.get(geographic.find("DATUM").name)
    if root is geographic:
        return datum
    parameters = {e.name: e.number for e in root.inner if e.keyword == "PARAMETER"}
    match root.find("PROJECTION").name, _unit_of(root):
        case "transversemercator", "m":
            return _utm(datum, parameters)
        case "mercatorauxiliarysphere", "m" if datum == _WGS84 and not any(parameters.values()):
            return _WEB_MERCATOR
    return None


def _unit_of(root: _Element) -> str | None:
    if root.keyword in _WKT_GEOGRAPHIC:
        return "degree"
    size = (root.find("UNIT", "LENGTHUNIT").number) or root.find("AXIS").find("LENGTHUNIT").number
    return next((name for name, m in _METRES.items() if math.isclose(size, m, rel_tol=1e-8)), None)


def _definition(element: _Element) -> tuple[Any, ...]:
    """Return what an element defines, whatever its titles and the order of its parameters."""
    name = "" if element.keyword in _WKT_NAMED_BY_NUMBERS else element.name
    inner = (
        _definition(each)
        for each in element.inner
        if each.keyword not in _WKT_IDLE and (each.keyword != "PARAMETER" or each.number)
    )
    values = element.values if element.keyword == "TOWGS84" else element.values[1:]
    return element.keyword, _DATUMS.get(name, name), values, sorted(inner, key=repr)
