"""What tests ask of a `forewarn up` that enforces examples/forewarn.toml."""

from pathlib import Path

from tests.support.processes import eventually

EXAMPLES = Path(__file__).parents[2] / "examples"
FLEET = "support"


class Case:
    """One run, as history has it."""

    def __init__(self, up, run_id):
        self.up, self.run_id = up, run_id

    def rows(self, view):
        return self.up.rows(f"SELECT * FROM {view} WHERE run_id = '{self.run_id}'")

    def history(self):
        return sorted((row["action"], row["state"]) for row in self.rows("interventions"))

    def reaches(self, action, state="enforced", count=1):
        """The ids of the alarms for which it did."""

        def alarms():
            rows = self.rows("interventions")
            found = [r["alarm_id"] for r in rows if (r["action"], r["state"]) == (action, state)]
            return len(found) >= count and found

        return eventually(alarms)

    def decide(self, alarm_id, action):
        decision = {"action": action, "by": "ada", "reason": "I rang the customer"}
        reply = self.up.post(f"/v1/alarms/{alarm_id}/decision", decision)
        assert reply.status_code == 200, reply.text
