"""Cropping, padding or squashing an image of any shape to one size.

An export's predict.py holds a copy of this file, so it imports nothing of deepal.
"""

from dataclasses import dataclass

from PIL import Image, ImageOps

FITS = ("crop", "pad", "squash")
Size = tuple[int, int]  # W, H


@dataclass(frozen=True)
class Framing:
    """fit: keep the centre, add a border of the colour `fill`, or change the proportions.

    fill: in the items' own units, for each channel or for all.
    window: a published model's centre crop. The frame is then aligned with the model's own pixels.
    rounds: whether the model's code rounds an odd margin, as torchvision does, or floors it.
    """

    fit: str = "crop"
    resample: str = "bicubic"
    fill: tuple[float, ...] = (128,)
    window: Size | None = None
    rounds: bool = False

    def margin(self, excess: int) -> int:
        """How much of `excess` pixels is cut from the left, or from the top."""
        return round(excess / 2) if self.rounds else excess // 2

    def of_image(self, image: Image.Image, size: Size) -> Image.Image:
        resample = Image.Resampling[self.resample.upper()]
        if image.size == size:
            return image
        if self.fit == "squash":
            return image.resize(size, resample)
        if self.fit == "crop" and self.window is None:
            return ImageOps.fit(image, size, resample)
        (width, height), (left, top) = self.placement(image.size, size)
        if self.fit == "pad":
            frame = Image.new("RGB", size, tuple(map(round, self.fill * 3))[:3])
            frame.paste(image.resize((width, height), resample), (left, top))
            return frame
        w, h = image.size
        right, bottom = min(size[0] - left, width), min(size[1] - top, height)
        box = -left * w / width, -top * h / height, right * w / width, bottom * h / height
        return image.resize(size, resample, box)

    def placement(self, given: Size, size: Size) -> tuple[Size, Size]:
        """The size that an image is scaled to, and where its top left corner lies in the frame."""
        (w, h), (width, height) = given, size
        if self.fit == "squash":
            return size, (0, 0)
        if self.fit == "pad":
            scale = max(w / width, h / height)
            inner = max(1, round(w / scale)), max(1, round(h / scale))
            return inner, ((width - inner[0]) // 2, (height - inner[1]) // 2)
        scaled = max(width, w * height // h), max(height, h * width // w)
        left, top = (
            self.margin(side - kept) - self.margin(whole - kept)
            for whole, side, kept in zip(scaled, size, self.window or size, strict=True)
        )
        return scaled, (left, top)


CENTRE = Framing()
