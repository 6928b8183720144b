"""ResNet-18 as a --batch-transform. Run as a program, it only decodes and calls the model."""

import sys

import numpy as np
import timm
import torch

model = timm.create_model("resnet18.a1_in1k", pretrained=True, num_classes=0).eval()


def embed(rows):
    pixels = torch.from_numpy(np.stack([row["image"] for row in rows])).permute(0, 3, 1, 2)
    with torch.inference_mode():
        vectors = model(pixels / 127.5 - 1).numpy()
    return [row | {"embedding": it} for row, it in zip(rows, vectors, strict=True)]


def decoded(path):
    import cv2
    import simplejpeg

    with open(path, "rb") as file:
        pixels = simplejpeg.decode_jpeg(file.read())
    scale = 224 / min(pixels.shape[:2])
    pixels = cv2.resize(pixels, None, fx=scale, fy=scale, interpolation=cv2.INTER_AREA)
    top, left = ((side - 224) // 2 for side in pixels.shape[:2])
    return {"image": pixels[top : top + 224, left : left + 224]}


if __name__ == "__main__":
    with open(sys.argv[1]) as table:
        paths = table.read().split()[1:]
    for start in range(0, len(paths), 32):
        embed(list(map(decoded, paths[start : start + 32])))
