"""The image formats that are read, and what to tell the owner of a file that is none of them."""

import re

# Pillow's names. PPM is also PGM and PBM.
PILLOW_FORMATS = ("JPEG", "PNG", "BMP", "WEBP", "TIFF", "AVIF", "GIF", "PPM", "JPEG2000")

_UNREAD = {
    "an HEIC image": rb".{4}ftyp(hei[cxms]|hev[cx]|m[is]f1)",
    "a JPEG XL image": rb"\xff\x0a|\0\0\0\x0cJXL ",
    "a JPEG XR image": rb"II\xbc",
    "a DICOM file": rb".{128}DICM",
    "a camera's raw file": rb".{4}ftypcrx |FUJIFILMCCD|IIR[OS]|IIU\0",
    "a Photoshop document": rb"8BPS",
    "an OpenEXR image": rb"v/1\x01",
    "a Radiance HDR image": rb"#\?(RADIANCE|RGBE)",
    "a FITS image": rb"SIMPLE  =",
    "a NumPy array": rb"\x93NUMPY",
    "a PDF document": rb"%PDF",
    "an SVG drawing": rb"\s*(<\?xml[^>]*>\s*)?(<!DOCTYPE svg|<svg)",
}
_FAULTS = {
    rb"\Z": "not a JPEG or any other image, but an empty file; copy or download it again",
    rb"version https://(git-lfs|hawser)": "it is a Git LFS pointer, not the image; run `git lfs pull` in its clone",
    rb"(\.\./)*(\.git)?/annex/objects/": "it is a git-annex pointer, not the image; run `git annex get`",
    rb".{4}ftyp(avi[fs]|m[is]f1.{4}(.{4}){0,4}avif)": "the AVIF is damaged or cut short",
    **{start: f"it is {name}, which is not read; convert it to JPEG, PNG or TIFF" for name, start in _UNREAD.items()},
    rb"(\xef\xbb\xbf)?\s*<": "it is a web page, which a failed download often leaves; download it again",
    rb"\xff\xd8\xff": "the JPEG is damaged or cut short, or has more than 8 bits, which only PNG and TIFF may",
    rb"\x89PNG": "the PNG is damaged or cut short",
    rb"II[*+]\0|MM\0[*+]": "the TIFF is damaged or cut short, or has a rare layout; save it again with LZW or Deflate",
}


def why_unread(data: bytes) -> str:
    """The cause and the fix, from the first bytes of a file that no decoder knows."""
    found = (fault for start, fault in _FAULTS.items() if re.match(start, data[:1024], re.DOTALL))
    return next(found, "not a JPEG, PNG, WebP, AVIF, TIFF, BMP, GIF, JPEG 2000 or PPM image")
