"""A first fit, run against the built wheel and the conda package."""

import pickle

import numpy as np

from gpcore import GP

x = np.linspace(0, 6, 30)
mean, variance = GP().fit(x, np.sin(x)).predict([1.0, 2.0])
np.testing.assert_allclose(mean, np.sin([1.0, 2.0]), atol=0.02)

# A fitted GP can be kept with nothing else installed.
gp = pickle.loads(pickle.dumps(GP().fit(x, np.sin(x))))
np.testing.assert_allclose(gp.predict([1.0, 2.0])[0], mean)
