"""Write the files that derive from the shipped models and the zoo. Run it after changing either.

python scripts/update_shipped_files.py
"""

from caps_keras.inference import compiled
from caps_keras.inference.conversion.compiler import compile_model
from caps_keras.inference.model_files import SHIPPED_MODELS, TRAINED_DIRECTORY, open_model
from caps_keras.workflows import catalogue

for file in TRAINED_DIRECTORY.glob(f"*{compiled.SUFFIX}"):
    file.unlink()
for file in (TRAINED_DIRECTORY / name for name in SHIPPED_MODELS.values()):
    target = file.with_name(compiled.compute_digest(file) + compiled.SUFFIX)
    target.write_bytes(compile_model(open_model(file), has_views=True))
catalogue.count_model_sizes(catalogue.DEFAULT_CLASS_COUNT, None).to_csv(catalogue.DEFAULT_TABLE, index=False)
