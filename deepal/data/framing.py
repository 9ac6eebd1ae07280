"""How an image of any shape comes to one size.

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
    window: the central part of the frame that a published model takes. With it, the frame lies on
    the very pixels that the model's own code would cut. rounds: whether that code rounds an odd
    margin, as torchvision does, or floors it.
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
        if self.fit == "pad":
            scale = max(image.width / size[0], image.height / size[1])
            inner = max(1, round(image.width / scale)), max(1, round(image.height / scale))
            frame = Image.new("RGB", size, tuple(map(round, self.fill * 3))[:3])
            corner = (size[0] - inner[0]) // 2, (size[1] - inner[1]) // 2
            frame.paste(image.resize(inner, resample), corner)
            return frame
        if self.window is None:
            return ImageOps.fit(image, size, resample)
        return image.resize(size, resample, self._box(image.size, size, self.window))

    def _box(self, given: Size, size: Size, window: Size) -> tuple[float, float, float, float]:
        """What is left of `given` if it is scaled to cover `size` and then cut, on whole pixels."""
        (w, h), (width, height) = given, size
        scaled = max(width, w * height // h), max(height, h * width // w)
        left, top = (
            self.margin(whole - kept) - self.margin(side - kept)
            for whole, side, kept in zip(scaled, size, window, strict=True)
        )
        right, bottom = min(left + width, scaled[0]), min(top + height, scaled[1])
        return (
            left * w / scaled[0],
            top * h / scaled[1],
            right * w / scaled[0],
            bottom * h / scaled[1],
        )


CENTRE = Framing()
