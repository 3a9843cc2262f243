"""Changing what is in the store: pull, create, copy and delete."""

from shunter_gateway.models.management.changes import delete
from shunter_gateway.models.management.creating import copy, create
from shunter_gateway.models.management.pulling import pull, pull_reference

__all__ = ["copy", "create", "delete", "pull", "pull_reference"]
