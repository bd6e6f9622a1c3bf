"""The description of each flag that a measurement can have."""

FLAG_DESCRIPTIONS = {
    "throttled": "the CPU or the accelerator was throttled; improve the cooling",
    "under_voltage": "the supply voltage was too low; use a stronger power supply",
    "busy": "other processes used the measured cores",
    "battery_saver": "Android's battery saver was on; turn it off",
    "unstable": "the trials' medians differ, so p50 is uncertain",
    "emulated": "the accelerator was emulated in software: the outputs are valid, the timings are not",
    "not_delegated": "most of the time was spent in plain CPU kernels",
    "nonfinite_output": "an output contains NaN or infinity",
    "collapsed_output": "an output that varies in FP32 is constant",
    "degraded_output": "its accuracy is below the default floor",
    "inexact_output": "the outputs differ from the host's by more than rounding; measure accuracy on a validation set",
    "output_unchecked": "no output could be compared with the host's; measure accuracy on a validation set",
    "unsettled": "latency had not reached a steady state; increase --sustain",
    "sustain_busy": "other processes used the cores during the sustained load",
    "sustain_under_voltage": "the supply voltage was too low during the sustained load",
    "sustain_battery_saver": "battery saver was on during the sustained load",
    "energy_battery_saver": "battery saver was on during the energy measurement",
    "energy_busy": "other processes drew power during the energy measurement",
    "energy_throttled": "the CPU frequency was throttled during the energy measurement",
    "energy_under_voltage": "the supply voltage was too low during the energy measurement",
}
