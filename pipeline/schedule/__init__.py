"""Schedules: the steps that reshape an operator's loops, and the code that applies and checks them."""

from pipeline.schedule.apply import apply_steps
from pipeline.schedule.data import format_step, steps_from_data, steps_to_data
from pipeline.schedule.state import Schedule
from pipeline.schedule.steps import Step, Steps

__all__ = ["Schedule", "Step", "Steps", "apply_steps", "format_step", "steps_from_data", "steps_to_data"]
