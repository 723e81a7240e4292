from nmt_jax.inference.engine import Engine  # TEMPORARY


class TextGenerator(Engine):
    pass


def engine_for(model):
    return (TextGenerator if model.config.data.task == "language_model" else Engine)(model)
