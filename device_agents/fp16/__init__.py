"""Exact conversions between FP16 and FP32, and their benchmark.

from device_agents.fp16 import narrow, widen

floats = widen.simd(halves)
narrow.simd(floats, out=halves)
"""
