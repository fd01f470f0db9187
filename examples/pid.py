"""A PID loop for the tutorial's tank, tuned in the simulator."""


class PID:
    def __init__(self, kp=150, ki=25, kd=50):
        self.kp, self.ki, self.kd = kp, ki, kd
        self.reset()

    def reset(self):
        self.integral, self.last_level = 0.0, None

    def __call__(self, observation):
        level, target = observation
        rise = 0 if self.last_level is None else level - self.last_level
        power = self.kp * (target - level) + self.ki * self.integral - self.kd * rise
        if 0 < power < 100:  # anti-windup
            self.integral += target - level
        self.last_level = level
        return power  # polyspan clips it to the action's bounds
