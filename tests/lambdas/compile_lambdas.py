"""Prints the code of the cases as the Python that runs this marshals it. Usage: KERAS_2 | KERAS_3"""

import base64
import json
import marshal
import sys
import types

# The functions are only compiled, so their libraries need not be there.
for name in ["numpy", "tensorflow", "keras", "keras.ops", "tf_keras", "tf_keras.backend"]:
    package, _, member = name.partition(".")
    sys.modules[name] = types.ModuleType(name)
    if member:
        setattr(sys.modules[package], member, sys.modules[name])

codes = {}
for name, case in getattr(__import__("lambda_cases"), sys.argv[1]).items():
    codes[name] = base64.b64encode(marshal.dumps(case[0].__code__)).decode("ascii")
print(json.dumps(codes))
