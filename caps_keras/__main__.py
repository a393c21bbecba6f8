from caps_keras.cli.main import app

app(prog_name="caps-keras")
