from caps_keras.cli.experiments import app

app(prog_name="python -m caps_keras.experiments")
