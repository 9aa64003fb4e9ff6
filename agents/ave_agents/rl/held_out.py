"""Now in record.py."""

from ave_agents.rl.record import SCORED_AT_ONCE, HeldOutScore, held_out_score

__all__ = ["SCORED_AT_ONCE", "HeldOutScore", "held_out_score"]
