"""Six inputs, with options under which each gives two records, or goes through a model."""

from tests.support.data import build, noise, put, write_csv
from tests.support.videos import write_video

HALVES = """
def halves(row):
    for part in (slice(0, 8), slice(8, 16)):
        yield row | {"image": row["image"][part], "top": part.start}
"""
MODEL = """
def embed(rows):
    return [row | {"embedding": row["image"].max((0, 1))} for row in rows]
"""


class Sources:
    def __init__(self, folder, kind):
        self.folder, self.kind, self.rows = folder, kind, []
        self.options = {"splits": "train=0.6,test=0.4", "num_shards": 2} | {
            "tiles": {"tile": "8x16"},
            "clips": {"clip_frames": 3, "clips": "all"},
            "generator": {
                "transform": f"{put(folder / 'own.py', HALVES)}:halves",
                "code_version": "1",
            },
            "chosen for a model": {
                "batch_transform": f"{put(folder / 'model.py', MODEL)}:embed",
                "where": "name!=0.png",
                "max_per_class": 1,
            },
        }[kind]
        for _ in range(6):
            self.add()

    def add(self):
        number = len(self.rows)
        self.rows.append({"path": self.draw(number, number), "label": "ab"[number % 2]})

    def draw(self, number, seed):
        if self.kind == "clips":
            return write_video(self.folder / f"{number}.mp4", 6, first=8 * seed).name
        return put(self.folder / f"{number}.png", noise(seed, 16, 16)).name

    @property
    def manifest(self):
        return write_csv(self.folder / "manifest.csv", self.rows)

    def build(self, out, **options):
        return build(self.manifest, out, **self.options | options)

    @property
    def flags(self):
        return [f"--{name.replace('_', '-')}={value}" for name, value in self.options.items()]
