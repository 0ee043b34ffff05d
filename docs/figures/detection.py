"""Draws docs/images/detection.png: `python docs/figures/detection.py`.

It needs transformers, torchvision and timm, and downloads facebook/detr-resnet-50.
"""

from pathlib import Path

import numpy as np
import torch
from huggingface_hub import snapshot_download
from PIL import Image, ImageDraw, ImageFont
from torchvision.ops import box_convert
from transformers import AutoModelForObjectDetection

import tensortool as tt

ROOT = Path(__file__).parents[2]
PHOTO = ROOT / "samples" / "photos" / "sky" / "balloon.jpg"
FONT, RED, CAPTION = ImageFont.load_default(14), (230, 20, 60), 24
# The model's input is shown at this share of its size.
ZOOM = 1 / 3

folder = snapshot_download("facebook/detr-resnet-50", allow_patterns=["*.json", "*.safetensors"])
model = AutoModelForObjectDetection.from_pretrained(folder)
x, placement = tt.prepare(PHOTO, config=folder, return_placement=True)
with torch.no_grad():
    found = model(torch.from_numpy(x)[None])
scores, classes = found.logits[0].softmax(-1)[:, :-1].max(-1)
best = scores.argmax()
label = f"{model.config.id2label[int(classes[best])]} {scores[best]:.2f}"
box = box_convert(found.pred_boxes[0, best], "cxcywh", "xyxy").numpy()
box *= np.tile(placement.model_size[::-1], 2)

levels = np.uint8(255 * (x - x.min()) / np.ptp(x)).transpose(1, 2, 0)
small = Image.fromarray(tt.resize(levels, scale_factor=ZOOM))
panels = [
    (small, box * ZOOM, "The model's input, {} x {}, at a third".format(*placement.model_size)),
    (
        Image.open(PHOTO),
        placement.to_source(box),
        "The photograph, {} x {}".format(*placement.source_size),
    ),
]
width = sum(picture.width + 16 for picture, *_ in panels)
figure, left = Image.new("RGB", (width, small.height + CAPTION), "white"), 0
for picture, corners, caption in panels:
    draw = ImageDraw.Draw(picture)
    draw.rectangle(corners.tolist(), outline=RED, width=2)
    draw.text((corners[0], corners[3] + 2), label, RED, FONT)
    figure.paste(picture, (left, CAPTION))
    ImageDraw.Draw(figure).text((left, 3), caption, "black", FONT)
    left += picture.width + 16
figure.save(ROOT / "docs" / "images" / "detection.png", optimize=True)
