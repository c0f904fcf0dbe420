"""Decides which nodes run on the GPU and which on a Jetson's DLA."""

from engines.placement.building import DlaBuild, prepare_build
from engines.placement.placing import Placed, meant_for_dla, place
from engines.placement.repairs import repair_for_dla

__all__ = ["DlaBuild", "Placed", "meant_for_dla", "place", "prepare_build", "repair_for_dla"]
