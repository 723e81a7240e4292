"""Sets up a new run: reads its data, lets the recipe fill in the config, and builds the network and the mesh."""

import dataclasses
import functools
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
from etils import epath
from jax.sharding import Mesh

from nmt_jax import preparation, runtime, tasks
from nmt_jax.checkpoints import model_folder
from nmt_jax.checkpoints.model_folder import StoredModel
from nmt_jax.checkpoints.workdir import Workdir
from nmt_jax.config.keys import Settings, nest
from nmt_jax.config.layers import Layers, PartialConfig, resolve
from nmt_jax.config.loading import from_record, to_record
from nmt_jax.config.schema import KEYS, LIMITS, Config, VocabConfig
from nmt_jax.corpora import CorpusSpec
from nmt_jax.data.augmentation.variants import Variants, make_variants
from nmt_jax.data.dataset import Dataset
from nmt_jax.data.extra_streams import model_settings, with_alignment_weight
from nmt_jax.data.store import PreparedData, is_prepared_data
from nmt_jax.data.tokens import pair_lengths
from nmt_jax.errors import UserError
from nmt_jax.inference import shortlist
from nmt_jax.io import writing
from nmt_jax.models.params import Weights
from nmt_jax.records import SOURCE, TARGET
from nmt_jax.text.profile import TextProfile, after_fine_tuning
from nmt_jax.training import options, recipe, word_vectors
from nmt_jax.training.config_layers import add_prepared_layer, add_task_layer
from nmt_jax.training.finetune import ParentConfig, ParentModel, refuse_keys_without_parent
from nmt_jax.training.trainable import TrainableParams
from nmt_jax.vocab.prompted import PromptedVocabulary


@dataclasses.dataclass
class RunSetup:
    """All that a run needs before its first step. The network and the mesh are built once, on first use."""

    config: Config
    store: PreparedData
    dataset: Dataset
    limits_asked: dict[str, Any]  # The limits from which `train.steps` is worked out.
    planned: bool  # Whether that has been done.
    parent: ParentModel | None = None  # Only on the host that began the run.
    profiles: Mapping[str, TextProfile] = dataclasses.field(default_factory=dict)  # `study_text` sets them.
    shortlist: bytes = b""  # With `decode.shortlist`, `study_text` sets it too.

    @functools.cached_property
    def trainable(self) -> TrainableParams:
        vocab = self.dataset.vocab
        return TrainableParams(self.config, vocab.size, vocab.special, len(vocab.added_token_origins))

    @functools.cached_property
    def mesh(self) -> Mesh:
        return self.trainable.make_mesh(self.config)

    def study_text(self, workdir: Workdir) -> None:
        """Measures the text profiles and makes the variants, or reads them if the workdir has them already."""
        if self.config.decode.shortlist:
            (table,) = workdir.cached_arrays("shortlist", self._learn_shortlist)
            self.shortlist = table.tobytes()
        if not (text := self.dataset.text):
            return

        def measure() -> list[np.ndarray]:
            profiles = text.profiles
            if self.config.init.model:
                parents = self.parent.model.profiles if self.parent else {}
                profiles = {name: after_fine_tuning(parents.get(name), new) for name, new in profiles.items()}
            return [np.frombuffer(model_folder.profiles_to_bytes(profiles), np.uint8)]

        self.profiles = model_folder.profiles_from_bytes(workdir.cached_arrays("text_profile", measure)[0].tobytes())
        if self.config.data.augment:
            arrays = workdir.cached_arrays(
                "variants", lambda: make_variants(text, self.dataset.shares, self.config).to_arrays()
            )
            if (variants := Variants.from_arrays(arrays)).per_epoch:
                self.dataset = dataclasses.replace(self.dataset, variants=variants)
        text.forget()

    def _learn_shortlist(self) -> list[np.ndarray]:
        tasks.get(self.config.data.task).check_shortlist(self.config)
        pairs = self.dataset.train
        return [np.frombuffer(shortlist.compact_table(pairs[SOURCE], pairs[TARGET], self.dataset.vocab), np.uint8)]

    def stored_model(self, weights: Weights, step: int) -> StoredModel:
        """Returns the model that has these weights, as a model folder is to hold it."""
        profiles, data = self.profiles, self.config.data
        if variants := self.dataset.variants:
            lengths = self.dataset.train[TARGET].lengths
            pairs = len(lengths) + variants.per_epoch
            tokens = float(lengths.sum() + variants.per_epoch * variants.pairs[TARGET].lengths.mean())
            epochs = step * (data.batch_sentences / pairs or data.batch_tokens / tokens)
            taught = functools.partial(variants.taught, epochs=epochs, is_pretrained=bool(self.config.origin.model))
            profiles = {name: taught(profile) for name, profile in profiles.items()}
        return StoredModel(self.config, self.dataset.vocab, weights, step, profiles, self.shortlist)

    def check(self) -> None:
        """Raises UserError unless the network can be built and fits the devices."""
        _ = self.mesh

    def update_config(self, settings: Settings) -> None:
        """Applies a choice that needed the devices, such as the size of a batch or the attention kernel."""
        previous, self.config = self.config, self.config.updated(settings)
        if self.config.model != previous.model:
            del self.trainable

    def save_data(self, workdir: Workdir) -> None:
        writing.write_json(workdir.data, self.dataset.record)
        self.store.save(workdir.prepared)
        self.study_text(workdir)
        if self.dataset.test:
            rows = (
                {**example.streams, **({"direction": example.direction} if example.direction else {})}
                for example in self.dataset.test
            )
            writing.write_bytes(workdir.test, b"".join(writing.json_bytes(row, indent=None) for row in rows))

    def save_config(self, workdir: Workdir, planned_config: Config) -> None:
        writing.write_json(workdir.config, to_record(planned_config, self.limits_asked))

    def to_message(self) -> dict[str, Any]:
        """Returns what another host needs, beside the workdir, to have the same setup."""
        return {"config": to_record(self.config, self.limits_asked), "planned": self.planned}

    @classmethod
    def from_message(cls, message: dict[str, Any], workdir: Workdir) -> "RunSetup":
        settings, limits_asked = from_record(message["config"])
        config, store = resolve(Layers(saved=settings)), PreparedData.open(workdir.prepared)
        setup = cls(config, store, preparation.load_dataset(store, config), limits_asked or {}, message["planned"])
        setup.study_text(workdir)
        return setup


def begin(layers: Layers, reusable: Sequence[epath.Path] = ()) -> RunSetup:
    """Returns the setup of a new run. `reusable` names folders of prepared data that may spare the work."""

    def vocab_size(config: PartialConfig, target_bytes: int) -> int:
        return recipe.choose_recipe(config, recipe_inputs(target_bytes))["vocab.size"]

    layers, parent = add_model_layers(add_prepared_layer(layers))
    store = read_data(layers.partial(), parent, vocab_size, reusable)
    partial = layers.partial()
    real, everything = (
        sum(pairs for _, pairs in corpora) for corpora in (store.manifest.real_corpora, store.manifest.corpora)
    )
    inputs = dataclasses.replace(
        recipe_inputs(store.manifest.target_bytes, parent), real_share=max(1, real) / everything
    )
    chosen = recipe.choose_recipe(partial, inputs)
    if parent:
        chosen = parent.add_distillation(chosen, partial, store)
    config = resolve_with_data(layers.replace(recipe=chosen), store)
    return RunSetup(config, store, preparation.load_dataset(store, config), limits_of(config.settings()), False, parent)


def add_model_layers(layers: Layers) -> tuple[Layers, ParentModel | None]:
    """Adds the layer of the parent or of the word vectors, and the task's. Makes every check that needs no data."""
    parent = ParentModel.open(layers.partial())
    return add_layers_of_parent(layers, parent.parent_config if parent else None), parent


def add_layers_of_parent(layers: Layers, parent: ParentConfig | None) -> Layers:
    """As `add_model_layers`, for a parent of which only the config is known."""
    config = layers.partial()
    if parent:
        layers = layers.replace(parent=parent.config_layer(config))
    else:
        refuse_keys_without_parent(config)
        layers = layers.replace(parent=word_vectors.default_settings(config.init, config.stated("model.width")))
    layers = add_task_layer(layers)
    options.check_before_data(layers.partial())
    return layers


def read_data(
    config: PartialConfig,
    parent: ParentModel | None,
    vocab_size: Callable[[PartialConfig, int], int],
    reusable: Sequence[epath.Path],
) -> PreparedData:
    """Returns the encoded corpora, in the parent's vocabulary or in a new one.

    Unless `config` states its size, `vocab_size` chooses that from the bytes of target text.
    """
    if parent:
        return preparation.prepare_data(config.data, parent.vocabulary(config))

    def vocab_config(target_bytes: int) -> VocabConfig:
        size = config.stated("vocab.size") or vocab_size(config, target_bytes)
        return dataclasses.replace(config.vocab, size=size)

    return preparation.prepare_data(config.data, vocab_config, reusable)


def resolve_with_data(layers: Layers, store: PreparedData) -> Config:
    """Returns the config of `layers`, with the keys that follow from the encoded corpora."""
    partial, lengths = layers.partial(), pair_lengths(store.sequences())
    task = tasks.get(partial.data.task)
    measured = recipe.choose_lengths(
        lengths, partial.vocab.kind, are_prompts=store.vocab.kind == PromptedVocabulary.kind
    )
    dev_sources = [example.source for example in store.manifest.dev_examples()]
    measured["decode.as_is"] = task.is_symbolic(dev_sources)
    if task.fits_length_ratio and (parents_ratio := layers.parent.get("decode.length_ratio")) is not None:
        ratio = max(parents_ratio, measured["decode.length_ratio"])
        layers = layers.replace(parent={**layers.parent, "decode.length_ratio": ratio})
    derived = {
        "model.source_vocab": store.vocab.source_size,
        **model_settings(store.vocab, store.manifest.others, partial),
    }
    cannot_augment = store.manifest.others or partial.stated("decode.as_is", measured["decode.as_is"])
    if cannot_augment and partial.stated("data.augment"):
        cause = f"would put {store.manifest.others[0]} out of step" if store.manifest.others else "is not for symbols"
        raise UserError(f"data.augment edits words, so it {cause}. Leave it out.")
    measured["data.augment"] = partial.data.shuffle and not (cannot_augment or partial.reads_prompt)
    chosen = {**measured, **layers.recipe}
    if cannot_augment and chosen.get("train.guided_attention"):  # Only plain prose is known to gain from it.
        chosen["train.guided_attention"] = False
    config = resolve(with_alignment_weight(layers.replace(recipe=chosen, derived=derived), store.manifest.others))
    options.check_streams(config.model)
    return config


def preview_config(layers: Layers) -> dict[str, Any]:
    """Returns the record of the config that a new run would have. It reads the data only if it must.

    With no training data, the keys that the recipe would choose are None.
    """
    config = layers.partial()
    recipe_keys = [name for name, key in KEYS.items() if key.recipe and (config.init.model or not key.needs_parent)]
    for_device = layers.replace(
        recipe={
            "model.dtype": recipe.dtype(runtime.gains_from_bfloat16()),
            "train.guided_attention": recipe.gains_from_alignment(config, runtime.device_kind()),
        }
    )
    is_complete = set(recipe_keys) <= for_device.merged().keys() and limits_of(config.settings)
    if is_complete and not _model_depends_on_data(config):
        return to_record(resolve(with_alignment_weight(add_model_layers(for_device)[0])))
    if config.data.train:
        setup = begin(layers)
        _ = setup.trainable  # It checks `init.freeze`.
        return to_record(setup.config)
    layers, parent = add_model_layers(layers)
    layers = layers.replace(recipe=recipe.fine_tuning_without_data(layers.partial()) if parent else {})
    known = layers.partial()
    stand_in = recipe.choose_recipe(known, recipe.RecipeInputs(target_bytes=1, device_kind="cpu", bfloat16=False))
    checked = resolve(layers.replace(recipe={**stand_in, **layers.recipe}))
    unknown = {name: known.stated(name) for name in (*recipe_keys, *LIMITS)}
    return {**to_record(checked), **nest({**checked.settings(), **unknown})}


def limits_of(settings: Settings) -> dict[str, Any]:
    """Returns those limits of a run's length that are set."""
    return {name: settings[name] for name in LIMITS if settings.get(name)}


def _model_depends_on_data(config: PartialConfig) -> bool:
    """Returns whether keys other than the recipe's follow from files, as the size of a source vocabulary does."""
    if config.init.model or config.init.vectors or tasks.get(config.data.task).has_source_table(config):
        return True
    return any(is_prepared_data(corpus) or corpus.stream_files for corpus in map(CorpusSpec.parse, config.data.train))


def recipe_inputs(target_bytes: int, parent: ParentModel | None = None) -> recipe.RecipeInputs:
    """Returns what the recipe needs to know of a corpus of that size, and of this machine."""
    parent_weights = parent.num_parameters if parent else 0
    kind, bfloat16 = runtime.device_kind(), runtime.gains_from_bfloat16()
    return recipe.RecipeInputs(target_bytes, kind, bfloat16, parent_weights, runtime.peak_flops())
