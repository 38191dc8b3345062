"""Questions that take many replays: comparing policies, scenarios and tuning."""
