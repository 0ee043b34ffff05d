"""The fate of everything in a TIFF file: its tags, GDAL's items, and ImageJ's and OME's fields.

Whatever these tables do not list is unknown, and so is named in the note.
"""

from tifffile import TIFF

from tensortool.formats.metadata import Fates

_LAYOUT = (
    *(254, 255, 256, 257, 259, 262, 266, 273, 274, 277, 278, 279, 284, 292, 293, 297, 317),
    *(322, 323, 324, 325, 330, 332, 338, 339, 347, 529, 530, 531, 532, 32997, 32998, 50674),
    *(512, 513, 514, 515, 517, 518, 519, 520, 521),
)
_GEOTIFF = (33550, 33922, 34264, 34735, 34736, 34737, 50844)
# These become a spec's `Metadata`, which is private too, but which any format can be given.
TEXT_TAGS = (269, 270, 271, 272, 306, 315, 700, 33432)

TAGS = Fates(
    "tiff",
    "tag",
    changed=[
        *(TIFF.TAGS[code] for code in (*_LAYOUT, *_GEOTIFF, *TEXT_TAGS)),
        *("XResolution", "YResolution", "ResolutionUnit", "ColorMap", "InterColorProfile"),
        *("GDAL_METADATA", "GDAL_NODATA", "IJMetadata*"),
    ],
    # The samples of a GeoTIFF are never inverted, so the reader adds "MinIsWhite" if it has that.
    carried=["BitsPerSample", "MinIsWhite", "WhitePoint", "PrimaryChromaticities"],
    private=["PageName", "HostComputer"],
    stale=[
        *("MinSampleValue", "MaxSampleValue", "SMinSampleValue", "SMaxSampleValue", "Software"),
        *("BadFaxLines", "CleanFaxData", "ConsecutiveBadFaxLines"),
    ],
    titles={
        "BitsPerSample": "",
        "MinIsWhite": "the fact that 0 is white",
        "ExifTag": "a TIFF's EXIF",
        "GPSTag": "a TIFF's GPS tags",
        "IPTCNAA": "IPTC",
        **dict.fromkeys(("UIC1tag", "UIC2tag", "UIC3tag", "UIC4tag"), "MetaMorph's settings"),
    },
)

# The keys of the JSON with which tifffile describes an array.
DESCRIPTION = Fates(
    "tifffile", "description's key", changed=["shape", "axes", "truncated", "tensortool_axes"]
)

# An item goes by its role, or else by its name after any domain and a colon. The default domain is
# open to any name: a band's items are carried in its `Channel`, and the file's are private text.
GDAL = Fates(
    "gdal",
    "GDAL item",
    changed=["colorinterp", "description", "scale", "offset", "unittype"],
    stale=[
        *("STATISTICS_*", "AREA_OR_POINT", "OVR_RESAMPLING_ALG", "PyramidResamplingType"),
        *("IMAGE_STRUCTURE:*", "rio_overview:*", "Esri:Pyramid*"),
    ],
)

IMAGEJ = Fates(
    "imagej",
    "ImageJ key",
    changed=[
        *("images", "channels", "slices", "frames", "hyperstack", "min", "max", "Ranges"),
        *("unit", "yunit", "zunit", "tunit", "spacing", "finterval"),
        *("xorigin", "yorigin", "zorigin", "cf", "c0", "c1", "c2", "c3", "c4", "c5", "vunit"),
    ],
    # The reader sums up `cf` and its coefficients as "signed", or as a "curve" if it is no line.
    carried=["mode", "loop", "fps", "LUTs", "signed", "curve"],
    private=["Labels", "Info", "Properties"],
    stale=["ImageJ", "SCIFIO"],
    titles={
        **dict.fromkeys(("mode", "loop", "signed"), ""),
        **dict.fromkeys(("ROI", "Overlays"), "ImageJ's overlays"),
        "Labels": "the slice labels",
        "LUTs": "ImageJ's colour tables",
        "curve": "ImageJ's value calibration",
    },
)

_EXPERIMENT = (
    *("Instrument", "Experiment", "Experimenter", "ExperimenterGroup", "Plate", "Screen"),
    *("InstrumentRef", "ExperimentRef", "ExperimenterRef", "ExperimenterGroupRef"),
    *("ObjectiveSettings", "DetectorSettings", "LightSourceSettings", "FilterSetRef"),
    *("ExcitationFilterRef", "EmissionFilterRef", "DichroicRef", "ImagingEnvironment"),
)
_OF_CHANNELS = (
    *("AcquisitionMode", "ContrastMethod", "Fluor", "IlluminationType", "NDFilter"),
    *("PinholeSize", "PinholeSizeUnit", "PockelCellSetting"),
)
_OF_PLANES = ("DeltaT", "DeltaTUnit", "ExposureTime", "ExposureTimeUnit")

# An element goes by its name, and an attribute by its element's name and its own.
OME = Fates(
    "ome",
    "OME field",
    changed=[
        *("OME", "Image", "Pixels", "Channel", "LightPath", "Plane", "TiffData*", "UUID*"),
        *("Pixels DimensionOrder", "Pixels Type", "Pixels BigEndian", "Pixels Interleaved"),
        *("Pixels Size*", "Pixels PhysicalSize*", "Pixels TimeIncrement*"),
        *("Channel Name", "Channel Color", "Channel SamplesPerPixel"),
        *("Channel EmissionWavelength*", "Channel ExcitationWavelength*"),
        *("Plane TheC", "Plane TheT", "Plane TheZ", "Plane Position*"),
    ],
    carried=[
        "Pixels SignificantBits",
        *(f"Channel {name}" for name in _OF_CHANNELS),
        *(f"Plane {name}" for name in _OF_PLANES),
    ],
    private=["Image Name", "Description", "AcquisitionDate"],
    stale=[
        *("OME UUID", "OME Creator", "OME schemaLocation", "HashSHA1"),
        *("Image ID", "Pixels ID", "Channel ID"),
    ],
    titles={
        "Pixels SignificantBits": "",
        **dict.fromkeys(_EXPERIMENT, "OME's record of the experiment"),
        **dict.fromkeys(("StructuredAnnotations", "AnnotationRef"), "OME's annotations"),
        **dict.fromkeys(("ROI", "ROIRef"), "OME's regions of interest"),
        **{f"Channel {name}": "the settings of OME's channels" for name in _OF_CHANNELS},
        **{f"Plane {name}": "the times of OME's planes" for name in _OF_PLANES},
    },
)
