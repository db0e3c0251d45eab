"""Paused runs, and then the latest alarms."""

from forewarn.console.sources import Facts, Sources
from forewarn.history.alarm_list import AlarmFilter, alarms_of, list_alarms
from forewarn.history.paging import PAGE_ROWS, of_fleet
from forewarn.history.pauses import open_pauses
from forewarn.history.store import History


async def show(sources: Sources, asked: AlarmFilter) -> Facts:
    def read(history: History) -> Facts:
        pauses = open_pauses(history, of_fleet(asked.fleet))
        page = list_alarms(history, asked, pauses)
        waiting = [] if asked.cursor or asked.paused else pauses[:PAGE_ROWS]
        behind = {alarm.id: alarm for alarm in page.items}
        older = [pause for pause in waiting if pause.alarm_id not in behind]
        behind |= {alarm.id: alarm for alarm in alarms_of(history, older)}
        return {"page": page, "waiting": waiting, "behind": behind, "paused": len(pauses)}

    facts = await sources.lanes.pages.look_up(read)
    if not facts["page"].items:
        await sources.need_runs(asked.fleet)
    return facts
