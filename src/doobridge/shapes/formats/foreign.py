"""Files that are known but not read, so that the refusal can say what to do with each."""

import re

from doobridge.errors import InputError

_AS_TABLE = "save it as .xlsx or .csv"
_DIGITISE = "digitise it first, as with tpsDig or 3D Slicer"
# What it is, how it starts, its suffixes, and the way on.
_KNOWN: list[tuple[str, bytes | None, str, str]] = [
    ("a Git LFS pointer", rb"version https://git-lfs", "", "fetch the file with `git lfs pull`"),
    ("a git-annex pointer", rb"[./]*(git)?/annex/objects/", "", "fetch it with `git annex get`"),
    ("a web page", rb"(?i)\s*<(!doctype html|html)", "", "download the raw file"),
    (
        "a Stratovan Checkpoint project",
        rb"(?s)Version \d.{0,80}Stratovan Checkpoint",
        ".ckpt",
        "export its landmarks as NTS, Morphologika or CSV",
    ),
    ("a MorphoJ project", None, ".morphoj", "export the data set as text"),
    ("a Landmark Editor project", None, ".land", "export its points as .pts or .dta"),
    ("a MeshLab project", None, ".mlp", "give its meshes or its .pp files"),
    ("a 3D Slicer scene", None, ".mrml .mrb", "save its markups as .mrk.json"),
    ("a binary Amira file", rb"# (AmiraMesh|Avizo) (3D )?BINARY", "", "save it as Landmark Ascii"),
    ("an ImageJ selection", rb"Iout\0", ".roi", "save its XY coordinates"),
    ("R's own data", rb"RD[XA]\d\n", ".rds .rda .rdata", "write it with geomorph's writeland.tps"),
    ("a MATLAB file", rb"MATLAB \d\.\d MAT", "", "save the array as .csv or .npy"),
    ("an HDF5 file", rb"\x89HDF", "", "save the array as .csv or .npy"),
    ("a Python pickle", None, ".pkl .pickle", "save the array as .npy"),
    ("an old or encrypted Office file", rb"\xd0\xcf\x11\xe0", "", _AS_TABLE),
    ("a spreadsheet of another kind", None, ".ods .xlsb .numbers", _AS_TABLE),
    ("a formatted document", rb"%PDF-|\{\\rtf", ".docx .odt", "save its numbers as plain text"),
    ("a compressed file", rb"\x1f\x8b|BZh\d1AY|\xfd7zXZ|7z\xbc\xaf|Rar!\x1a", "", "unpack it"),
    ("an image", rb"\x89PNG|\xff\xd8\xff|II\*\0|MM\0\*|GIF8[79]a", ".bmp .svg", _DIGITISE),
    ("a volume image", rb"NRRD000", ".nii .dcm .mha .mhd", _DIGITISE),
    (
        "a mesh of another kind",
        None,
        ".vtp .glb .gltf .fbx .wrl .dae .3ds .surf",
        "save it as .ply",
    ),
]


def refuse(content: bytes, suffix: str) -> None:
    for what, start, suffixes, advice in _KNOWN:
        if suffix.lower() in suffixes.split() or (start and re.match(start, content[:512])):
            raise InputError(f"this is {what}, which doobridge does not read: {advice}")
