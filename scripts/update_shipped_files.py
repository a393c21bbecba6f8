"""Write the files that derive from the shipped models and the zoo. Run it after changing either.

python scripts/update_shipped_files.py
"""

import io
import zipfile

from caps_keras.inference import compiled
from caps_keras.inference.conversion.compiler import compile_model
from caps_keras.inference.model_files import SHIPPED_MODELS, TRAINED_DIRECTORY, open_model
from caps_keras.workflows import catalogue

for file in TRAINED_DIRECTORY.glob(f"*{compiled.SUFFIX}"):
    file.unlink()
for file in (TRAINED_DIRECTORY / name for name in SHIPPED_MODELS.values()):
    target = file.with_name(compiled.compute_digest(file) + compiled.SUFFIX)
    form = zipfile.ZipFile(io.BytesIO(compile_model(open_model(file), has_views=True)))
    with zipfile.ZipFile(target, "w", zipfile.ZIP_DEFLATED) as archive:
        for name in form.namelist():
            archive.writestr(name, form.read(name))
catalogue.count_model_sizes(catalogue.DEFAULT_CLASS_COUNT, None).to_csv(catalogue.DEFAULT_TABLE, index=False)
