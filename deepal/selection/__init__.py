"""What to ask next: the planner, and a selector for each setting of active learning."""
