"""Small exports as each labelling tool writes them, with the keys and the order that its own source has.

A dataset here is split -> file name -> (class, x1, y1, x2, y2) rows, on images of 200x100.
"""

import json

WIDTH, HEIGHT = 200, 100


def cvat_xml(body, labels=("cat", "dog"), task=""):
    listed = "".join(f"<label><name>{name}</name><type>any</type><attributes/></label>" for name in labels)
    return (
        '<?xml version="1.0" encoding="utf-8"?>\n<annotations>\n<version>1.1</version>\n'
        f"<meta><task><id>1</id><name>pets</name>{task}<labels>{listed}</labels></task></meta>\n{body}\n</annotations>\n"
    )


def cvat_image(name, *shapes, more=""):
    return "\n".join([f'<image id="0" name="{name}" {more} width="{WIDTH}" height="{HEIGHT}">', *shapes, "</image>"])


def cvat_box(label, x1, y1, x2, y2, more=""):
    return (
        f'<box label="{label}" source="manual" occluded="0" xtl="{x1:.2f}" ytl="{y1:.2f}" xbr="{x2:.2f}" '
        f'ybr="{y2:.2f}" {more} z_order="0"><attribute name="name">Tom</attribute></box>'
    )


def cvat_track(label, *frames, more=""):
    """Each of `frames` is (number, outside, x1, y1, x2, y2)."""
    boxes = [
        f'<box frame="{n}" keyframe="1" outside="{out}" occluded="0" xtl="{x1}" ytl="{y1}" xbr="{x2}" ybr="{y2}"/>'
        for n, out, x1, y1, x2, y2 in frames
    ]
    return "\n".join([f'<track id="0" label="{label}" source="manual" {more}>', *boxes, "</track>"])


def labelme_shape(label, points, kind="rectangle", **more):
    return {"label": label, "points": points, "group_id": None, "shape_type": kind, "flags": {}, "mask": None} | more


def labelme_json(image, *shapes, **more):
    document = {"version": "5.5.0", "flags": {}, "shapes": list(shapes), "imagePath": image, "imageData": None}
    return document | {"imageHeight": HEIGHT, "imageWidth": WIDTH} | more


def studio_value(label, x1, y1, x2, y2, rotation=0):
    place = {"x": x1 / WIDTH * 100, "y": y1 / HEIGHT * 100}
    size = {"width": (x2 - x1) / WIDTH * 100, "height": (y2 - y1) / HEIGHT * 100}
    return place | size | {"rotation": rotation, "rectanglelabels": [label]}


def studio_annotation(*values, **more):
    frame = {"original_width": WIDTH, "original_height": HEIGHT, "image_rotation": 0}
    results = [frame | {"value": value, "from_name": "label", "to_name": "image"} for value in values]
    return {"id": 1, "completed_by": 1, "result": results, "was_cancelled": False, "ground_truth": False} | more


def studio_task(image, *annotations, **more):
    return {"id": 1, "annotations": list(annotations), "drafts": [], "predictions": [], "data": {"image": image}} | more


def studio_record(image, *values, annotation_id=1):
    """JSON-MIN."""
    regions = {"label": [value | {"original_width": WIDTH, "original_height": HEIGHT} for value in values]}
    return {"image": image, "id": 1} | (regions if values else {}) | {"annotation_id": annotation_id, "lead_time": 2.5}


def kitti_row(label, x1, y1, x2, y2):
    return f"{label} 0.00 0 -1.57 {x1:.2f} {y1:.2f} {x2:.2f} {y2:.2f} 1.65 1.67 3.64 -0.65 1.71 46.70 -1.59\n"


def table(header, row, images, background=None):
    """`row` and `background` are templates."""
    lines = [header] if header else []
    for name, boxes in images.items():
        for label, x1, y1, x2, y2 in boxes:
            fractions = {"u1": x1 / WIDTH, "v1": y1 / HEIGHT, "u2": x2 / WIDTH, "v2": y2 / HEIGHT}
            lines.append(row.format(name=name, stem=name[:-4], label=label, x1=x1, y1=y1, x2=x2, y2=y2, **fractions))
        if background and not boxes:
            lines.append(background.format(name=name, stem=name[:-4]))
    return "\n".join(lines) + "\n"


def every_format(dataset, picture):
    """format -> path -> content. `picture` makes the bytes of an image from its name."""
    classes = sorted({box[0] for images in dataset.values() for boxes in images.values() for box in boxes})
    rows = [(split, name, boxes) for split, images in dataset.items() for name, boxes in images.items()]

    def pictures(path):
        return {path.format(split=split, name=name): picture(name) for split, name, _ in rows}

    def each_image(path, write):
        return {path.format(split=split, stem=name[:-4]): write(name, boxes) for split, name, boxes in rows}

    def each_split(path, write):
        return {path.format(split=split): write(images) for split, images in dataset.items()}

    def tables(path, *arguments):
        return each_split(path, lambda images: table(*arguments[:2], images, *arguments[2:]))

    def yolo(_, boxes):
        return "".join(
            f"{classes.index(c)} {(x1 + x2) / 2 / WIDTH} {(y1 + y2) / 2 / HEIGHT} {(x2 - x1) / WIDTH} "
            f"{(y2 - y1) / HEIGHT}\n"
            for c, x1, y1, x2, y2 in boxes
        )

    def voc(_, boxes):
        corners = "<xmin>{}</xmin><ymin>{}</ymin><xmax>{}</xmax><ymax>{}</ymax>"
        box = "<object><name>{}</name><bndbox>" + corners + "</bndbox></object>"
        size = f"<size><width>{WIDTH}</width><height>{HEIGHT}</height></size>"
        return f"<annotation>{size}{''.join(box.format(*each) for each in boxes)}</annotation>"

    def coco(images):
        return {
            "images": [{"id": name, "file_name": name, "width": WIDTH, "height": HEIGHT} for name in images],
            "categories": [{"id": number, "name": name} for number, name in enumerate(classes)],
            "annotations": [
                {"image_id": name, "category_id": classes.index(c), "bbox": [x1, y1, x2 - x1, y2 - y1]}
                for name, boxes in images.items()
                for c, x1, y1, x2, y2 in boxes
            ],
        }

    def labelme(name, boxes):
        shapes = [labelme_shape(c, [[x2, y1], [x1, y2]]) for c, x1, y1, x2, y2 in boxes]
        return json.dumps(labelme_json(name, *shapes), indent=2)

    def studio(record):
        return lambda images: [
            record(f"/data/upload/7/0a1b2c3d-{name}", *(studio_value(*box) for box in boxes))
            for name, boxes in images.items()
        ]

    def tracks(images):
        frames = [(number, box) for number, boxes in enumerate(images.values()) for box in boxes]
        body = "\n".join(cvat_track(c, (n, 0, *corners), (n + 1, 1, *corners)) for n, (c, *corners) in frames)
        return cvat_xml(body, classes, f"<size>{len(images)}</size><mode>interpolation</mode>")

    cvat = [cvat_image(name, *(cvat_box(*box) for box in boxes), more=f'subset="{s}"') for s, name, boxes in rows]
    frames = {
        f"{split}/images/frame_{number:06d}.PNG": picture(name)
        for split, images in dataset.items()
        for number, name in enumerate(images)
    }
    beside, apart = pictures("{split}/{name}"), pictures("images/{split}/{name}")
    tensorflow = "filename,width,height,class,xmin,ymin,xmax,ymax", "{name},200,100,{label},{x1},{y1},{x2},{y2}"
    return {
        "yolo": apart | each_image("labels/{split}/{stem}.txt", yolo) | {"classes.txt": "\n".join(classes)},
        "voc": beside | each_image("{split}/{stem}.xml", voc),
        "coco": apart | each_split("annotations/instances_{split}.json", coco),
        "cvat for images": apart | {"annotations.xml": cvat_xml("\n".join(cvat), classes)},
        "cvat for video": frames | each_split("{split}/annotations.xml", tracks),
        "labelme": beside | each_image("{split}/{stem}.json", labelme),
        "label studio": pictures("images/{name}")
        | each_split("{split}.json", studio(lambda url, *values: studio_task(url, studio_annotation(*values)))),
        "label studio min": pictures("images/{name}") | each_split("{split}.json", studio(studio_record)),
        "kitti": pictures("{split}/image_2/{name}")
        | each_image("{split}/label_2/{stem}.txt", lambda _, boxes: "".join(kitti_row(*box) for box in boxes)),
        "tensorflow": apart | tables("{split}_labels.csv", *tensorflow, "{name},200,100,,,,,"),
        "roboflow": beside | tables("{split}/_annotations.csv", *tensorflow),
        "retinanet": beside
        | tables("{split}/_annotations.csv", "", "{name},{x1},{y1},{x2},{y2},{label}", "{name},,,,,"),
        "vott": beside
        | tables(
            "{split}/pets-export.csv",
            '"image","xmin","ymin","xmax","ymax","label"',
            '"{name}",{x1},{y1},{x2},{y2},"{label}"',
            '"{name}",,,,,',
        ),
        "open images": apart
        | {"class-descriptions-boxable.csv": "".join(f"/m/0{name},{name}\n" for name in [*classes, "unused"])}
        | tables(
            "{split}-annotations-bbox.csv",
            "ImageID,Source,LabelName,Confidence,XMin,XMax,YMin,YMax,IsOccluded,IsTruncated,IsGroupOf",
            "{stem},xclick,/m/0{label},1,{u1},{u2},{v1},{v2},0,0,0",
            "{stem},,,,,,,,,,",
        ),
    }
