"""Metric curves: one value for each name and step."""

import math
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence

from sqlalchemy import BindParameter, Connection, bindparam, delete, insert, select, update

from prefloop.jobs.db.tables import metric_points, metric_series, storable
from prefloop.jobs.queue.queries import job_row
from prefloop.jobs.store import Store
from prefloop.spec.records import MetricSeries

# A name may hold a value from the data, and PostgreSQL indexes only so much.
_LONGEST_NAME = 500


def get_metrics(
    store: Store, job_id: str, *, names: Sequence[str] | None = None, max_points: int | None = 500
) -> list[MetricSeries]:
    """The job's curves by name, each thinned to `max_points`. The cost is that of the points returned."""
    with store.database.read() as connection:
        job_row(connection, job_id)
        query = select(metric_series).where(metric_series.c.job_id == job_id)
        rows = [row for row in connection.execute(query) if not names or row.name in names]
        curves = {row.id: MetricSeries(name=row.name, steps=[], values=[], points=row.points) for row in rows}
        for length in {row.points for row in rows}:
            points = (
                select(metric_points.c.series_id, metric_points.c.step, metric_points.c.value)
                .where(metric_points.c.series_id.in_([row.id for row in rows if row.points == length]))
                .order_by(metric_points.c.series_id, metric_points.c.position)
            )
            if max_points is not None and length > max_points:
                # Written into the statement, since both databases limit the number of parameters.
                kept: BindParameter[list[int]] = bindparam(
                    "kept", _evenly_spaced(length, max_points), expanding=True, literal_execute=True
                )
                points = points.where(metric_points.c.position.in_(kept))
            for series_id, step, value in connection.execute(points).all():
                curve = curves[series_id]
                curve.steps.append(step)
                curve.values.append(value)
    return sorted(curves.values(), key=lambda curve: curve.name)


def append_metrics(connection: Connection, job_id: str, steps: Iterable[tuple[int, Mapping[str, float]]]) -> None:
    """Extend curves, in the order of steps. A step that a curve has already reached keeps its first value."""
    by_name = defaultdict(list)
    for step, values in steps:
        for name, value in values.items():
            if math.isfinite(value):
                by_name[storable(name)[:_LONGEST_NAME]].append((step, value))
    if not by_name:
        return
    known = {row.name: row for row in connection.execute(select(metric_series).filter_by(job_id=job_id))}
    points, ends = [], []
    for name, new in by_name.items():
        empty = insert(metric_series).values(job_id=job_id, name=name, points=0, last_step=-1)
        series = known.get(name) or connection.execute(empty.returning(metric_series)).one()
        position, last_step = series.points, series.last_step
        for step, value in new:
            if step > last_step:
                points.append({"series_id": series.id, "position": position, "step": step, "value": value})
                position, last_step = position + 1, step
        ends.append({"series": series.id, "points": position, "last_step": last_step})
    if points:
        connection.execute(insert(metric_points), points)
        connection.execute(update(metric_series).where(metric_series.c.id == bindparam("series")), ends)


def rewind_metrics(connection: Connection, job_id: str, step: int | None) -> None:
    """Forget the points after `step`, or all of them: the attempt that starts there reports them again."""
    kept_step = -1 if step is None else step
    ahead = select(metric_series.c.id).where(metric_series.c.job_id == job_id, metric_series.c.last_step > kept_step)
    for series_id in connection.scalars(ahead).all():
        own = metric_points.c.series_id == series_id
        connection.execute(delete(metric_points).where(own, metric_points.c.step > kept_step))
        last = connection.execute(select(metric_points).where(own).order_by(metric_points.c.position.desc()).limit(1))
        series = metric_series.c.id == series_id
        if point := last.first():
            connection.execute(
                update(metric_series).where(series).values(points=point.position + 1, last_step=point.step)
            )
        else:
            connection.execute(delete(metric_series).where(series))


def _evenly_spaced(length: int, count: int) -> list[int]:
    if count < 2:
        return [length - 1]
    return [index * (length - 1) // (count - 1) for index in range(count)]
