"""Write mackey_glass.csv: dx/dt = 0.2·x(t − 17) / (1 + x(t − 17)¹⁰) − 0.1·x(t).

The standard setup: x(0) = 1.2, x(t) = 0 for t < 0, and 1,000 rows from t = 118. The inputs are x
at lags 0, 6, 12 and 18, and the target is x(t + 6).
"""

from pathlib import Path

import numpy as np
import pandas as pd

DELAY = 17
STEPS_PER_UNIT = 1000  # Euler steps per unit of time
TIMES = np.arange(118, 1118)
OFFSETS = {"back_18": -18, "back_12": -12, "back_6": -6, "now": 0, "ahead_6": 6}

x = [0.0] * (DELAY * STEPS_PER_UNIT) + [1.2]
for _ in range((TIMES[-1] + OFFSETS["ahead_6"]) * STEPS_PER_UNIT):
    delayed_x = x[-1 - DELAY * STEPS_PER_UNIT]
    x.append(x[-1] + (0.2 * delayed_x / (1 + delayed_x**10) - 0.1 * x[-1]) / STEPS_PER_UNIT)
series = np.array(x[DELAY * STEPS_PER_UNIT :: STEPS_PER_UNIT])
columns = {name: series[TIMES + offset] for name, offset in OFFSETS.items()}
table = pd.DataFrame({"time": TIMES} | columns)
table.to_csv(Path(__file__).with_suffix(".csv"), index=False, float_format="%.5f")
