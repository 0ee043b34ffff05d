"""What torchvision's evaluation transforms do, spelt out with Pillow and PyTorch."""

import numpy as np
import torch
from PIL import Image

MEAN, STD = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)


def sides(height, width, short_side):
    short = min(height, width)
    return int(short_side * height / short), int(short_side * width / short)


def channels_first(image):
    return torch.from_numpy(np.atleast_3d(np.array(image))).permute(2, 0, 1)


def evaluate(image, short_side, crop, convention, mode="bilinear", mean=MEAN, std=STD):
    """Resize, CenterCrop, ToTensor and Normalize: on the image for "pillow", else on a tensor."""
    height, width = sides(image.height, image.width, short_side)
    if convention == "pillow":
        x = channels_first(image.resize((width, height), Image.Resampling[mode.upper()]))
    else:
        x = channels_first(image)[None]
        x = torch.nn.functional.interpolate(x, (height, width), mode=mode, antialias=True)[0]
    top, left = round((height - crop) / 2), round((width - crop) / 2)
    x = x[:, top : top + crop, left : left + crop].contiguous().float().div(255)
    return x.sub_(torch.tensor(mean)[:, None, None]).div_(torch.tensor(std)[:, None, None]).numpy()


def picture(mode, height=45, width=62, seed=0):
    """Return noise in one of Pillow's modes."""
    noise = np.random.default_rng(seed).integers(0, 256, (height, width, 4), np.uint8)
    if mode == "P":
        return Image.fromarray(noise[..., :3]).quantize(40)
    image = Image.frombytes("CMYK" if mode == "CMYK" else "RGBA", (width, height), noise.tobytes())
    return image.convert(mode)
