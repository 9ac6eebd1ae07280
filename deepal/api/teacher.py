"""Moved. Configs and run folders name this path."""

from deepal.deploy.teacher import load_teacher as load_teacher
