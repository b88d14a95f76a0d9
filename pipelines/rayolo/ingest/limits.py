"""The sizes past which ingest refuses. The limit on pixels is in `yolo_core.images`."""

MAX_IMAGE_BYTES = 256 << 20
MAX_LABEL_BYTES = 8 << 20
MAX_LABELME_BYTES = 384 << 20  # It may embed its image, in Base64.
MAX_LIST_BYTES = 256 << 20
MAX_COCO_BYTES = 2 << 30
MAX_ANNOTATION_FILE_BYTES = 1 << 30  # CVAT, Label Studio or CSV
MAX_INTERPOLATED_BOXES = 2_000_000
MAX_XML_DEPTH = 32
MAX_BOXES_PER_IMAGE = 10_000
MAX_CLASSES = 10_000
MAX_ARCHIVE_FILES = 2_500_000
MAX_ARCHIVE_BYTES = 1 << 40
# An archive that unpacks to more than this may be at most so many times its own size.
ARCHIVE_FREE_BYTES = 256 << 20
MAX_ARCHIVE_RATIO = 100
