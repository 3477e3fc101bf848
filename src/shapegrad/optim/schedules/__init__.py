"""The schedules, whose public names are in `lr_scheduler`."""
