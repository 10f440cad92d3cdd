"""`prefloop workers`"""

from prefloop.cli.commands.common import connect
from prefloop.cli.output import JsonFlag, err, print_json, print_table


def workers(as_json: JsonFlag = False) -> None:
    """List the workers, with their devices and jobs."""
    with connect() as client:
        found = client.list_workers()
    if as_json:
        print_json(found)
    elif not found:
        err.print("No workers. `prefloop worker` starts one.")
    else:
        rows = (
            (one.id, one.host, one.status, ", ".join(f"{d.id} ({d.name})" for d in one.devices), ", ".join(one.jobs))
            for one in found
        )
        print_table(("Worker", "Host", "Status", "Devices", "Jobs"), rows)
