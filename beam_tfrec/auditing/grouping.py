"""From items to groups: identical images meet in one bucket, and near ones at the end."""

import itertools
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

from beam_tfrec.auditing.items import AuditedImage, Group, Item
from beam_tfrec.images.fingerprint import Fingerprint
from beam_tfrec.model.accumulator import Accumulator

_TINY_SHARE = 1 / 16
"""An image is tiny below this share of the median's pixels: a quarter of its height and width."""
_ITEMS_IN_A_BUCKET = 100_000
_MOST_BUCKETS = 2048


def bucket_count(records: int) -> int:
    return min(_MOST_BUCKETS, max(records // _ITEMS_IN_A_BUCKET, min(4, records // 5_000 + 1)))


@dataclass
class Sizes(Accumulator):
    """How many images there are of each number of pixels, to three figures."""

    counts: Counter[int] = field(default_factory=Counter)

    @classmethod
    def of(cls, items: Iterable[Item]) -> "Sizes":
        exact = Counter(item.fingerprint.pixels for item in items if item.fingerprint.pixels)
        sizes = cls()
        for pixels, count in exact.items():
            sizes.counts[round(pixels, 3 - len(str(pixels)))] += count
        return sizes

    def median(self) -> int:
        ordered = sorted(self.counts)
        totals = itertools.accumulate(self.counts[pixels] for pixels in ordered)
        half = self.counts.total() / 2
        return next(
            (pixels for pixels, total in zip(ordered, totals, strict=True) if total > half), 0
        )


class Norms(NamedTuple):
    """What a bucket must know of the whole dataset."""

    median_pixels: int
    clusters: dict[int, int]


class NearMember(NamedTuple):
    """An image that has a near copy, with the cluster of copies to which it belongs."""

    cluster: int
    digest: int
    member: AuditedImage


@dataclass
class Found(Accumulator):
    """The groups that were found. They grow with the images that have a finding, not with all."""

    groups: list[Group] = field(default_factory=list)
    near: list[NearMember] = field(default_factory=list)
    images: int = 0

    def all_groups(self) -> list[Group]:
        clusters: dict[int, list[NearMember]] = defaultdict(list)
        for near_member in sorted(self.near, key=lambda near_member: near_member.member.rank()):
            clusters[near_member.cluster].append(near_member)
        return [*self.groups, *itertools.chain.from_iterable(map(_near, clusters.values()))]


def distinct(items: Iterable[Item]) -> Iterable[Fingerprint]:
    """One fingerprint for each different image, so that its copies are compared only once."""
    return {item.fingerprint.digest: item.fingerprint for item in items}.values()


def find_groups(items: list[Item], norms: Norms) -> Found:
    """The groups among one bucket's `items`, which include every copy of each image."""
    found = Found(images=len(items))
    copies = Counter(item.fingerprint.digest for item in items)
    notable: dict[int, list[AuditedImage]] = defaultdict(list)
    for item in items:
        digest, _, pixels, is_blank, _ = item.fingerprint
        if is_blank:
            found.groups.append(Group("blank_image", [item.member]))
        if 0 < pixels < norms.median_pixels * _TINY_SHARE:
            found.groups.append(Group("tiny_image", [item.member]))
        if copies[digest] > 1 or digest in norms.clusters:
            notable[digest].append(item.member)
    for digest, members in notable.items():
        members.sort(key=AuditedImage.rank)
        found.groups += _identical(members)
        if (cluster := norms.clusters.get(digest)) is not None:
            found.near += [NearMember(cluster, digest, same[0]) for same in _by_split(members)]
    return found


def _by_split(members: list[AuditedImage]) -> list[list[AuditedImage]]:
    return [list(same) for _, same in itertools.groupby(members, lambda member: member.split)]


def _identical(members: list[AuditedImage]) -> Iterator[Group]:
    splits = _by_split(members)
    if len(splits) > 1:
        yield Group("leak", members)
    yield from (Group("duplicate_image", same) for same in splits if len(same) > 1)
    labels = (
        member.label if isinstance(member.label, list) else [member.label] for member in members
    )
    # A missing label contradicts no other.
    if len({frozenset(listed) for listed in labels} - {frozenset([None])}) > 1:
        yield Group("label_conflict", members)


def _near(cluster: list[NearMember]) -> Iterator[Group]:
    """The groups in a cluster, which has one member for each different image in each split."""
    members = [near_member.member for near_member in cluster]
    splits = _by_split(members)
    if len(splits) > 1:
        yield Group("near_leak", members)
    yield from (Group("near_duplicate", same) for same in splits if len(same) > 1)
