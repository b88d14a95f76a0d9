"""Every tag that rayolo puts on MLflow's runs and versions. They are stored, so a name never changes."""


class Tag:
    PREFIX = "rayolo."

    # On a run, and copied to its versions.
    TOKEN = "rayolo.identity"
    FOLDER = "rayolo.folder"
    WEIGHTS = "rayolo.weights"
    CODE = "rayolo.code"
    SNAPSHOT = "rayolo.snapshot"
    TRAIN_SPLIT = "rayolo.train_split"
    VAL_SPLIT = "rayolo.val_split"
    VAL_SHARE = "rayolo.val_share"
    VAL_MAX = "rayolo.val_max"
    GROUP_BY = "rayolo.group_by"
    CLASS_MAP = "rayolo.class_map."  # Followed by the number of a piece of its JSON, since a tag's length is limited.
    PARENT = "rayolo.parent"
    PARENT_RUN = "rayolo.parent_run"

    # On a version.
    CHECKSUM = "rayolo.sha256"
    AP = "rayolo.ap"
    AP50 = "rayolo.ap50"

    # From the gate.
    VERDICT = "rayolo.verdict"
    REASON = "rayolo.reason"
    GATE_SETTINGS = "rayolo.gate"
    COMPARED_WITH = "rayolo.compared_with"
    GAIN = "rayolo.gain"
    GAIN_INTERVAL = "rayolo.gain_interval"
    MOVE = "rayolo.move."  # Followed by the move's number.
    INTENT = "rayolo.moving"

    RUN = "rayolo.run"  # Never stored: `origin_of` adds it to the tags that it finds.
