"""The tutorial's stand-in for a real machine. Run it to print the log in tank_log.csv."""

import numpy as np
from tank import Tank

import polyspan as ps


def rig():
    """A tank that leaks more than the simulator's, with a slow, late pump and a noisy sensor."""
    faults = [ps.DelayedActuators(2), ps.NoisySensors(0.005, sensors=[0])]
    return ps.task(Tank, kwargs={"leak": 0.2, "lag": 0.7}, faults=faults).make()


if __name__ == "__main__":
    machine = rig()
    print("run,level,target,pump")
    for run in range(3):
        (level, target), _ = machine.reset(seed=run)
        for _ in range(100):
            pump = np.clip(50 + 80 * (target - level), 0, 100)  # a proportional controller
            print(f"{run},{level:.4f},{target:.4f},{pump:.2f}")
            (level, target), *_ = machine.step([pump])
