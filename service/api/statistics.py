"""Triton's statistics extension."""

from fastapi import APIRouter

router = APIRouter(prefix="/v2", tags=["Triton's extensions"])
