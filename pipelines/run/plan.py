"""The steps of a recipe, in execution order."""

from collections.abc import Iterator

from unflicker.pipelines.run import data_steps, model_steps, result_steps, tuning_steps
from unflicker.pipelines.run.context import Run
from unflicker.pipelines.run.report_step import create_report_step
from unflicker.pipelines.steps.runner import StepRunner
from unflicker.pipelines.steps.step import Step


def _generate_teacher_steps(run: Run) -> Iterator[Step]:
    recipe = run.recipe
    downloads = {corpus.mtdata: corpus for corpus in recipe.corpora if corpus.mtdata}
    yield from (data_steps.create_download_step(run, corpus) for corpus in downloads.values())
    yield data_steps.create_clean_step(run)
    yield (
        model_steps.create_copy_step(run, run.pretrained_copy)
        if run.pretrained_copy
        else data_steps.create_vocabulary_step(run)
    )
    if run.teacher == run.pretrained_copy:
        return
    yield data_steps.create_training_data_step(run, run.teacher)
    if recipe.monotonicity_control:
        yield data_steps.create_strata_step(run)
        yield data_steps.create_training_data_step(run, run.tagged_teacher)
    # Consecutive training steps run concurrently on Slurm.
    yield model_steps.create_training_step(run, run.teacher)
    if recipe.monotonicity_control:
        yield model_steps.create_training_step(run, run.tagged_teacher)


def _generate_student_steps(run: Run) -> Iterator[Step]:
    for student in run.students:
        yield model_steps.create_distillation_step(run, student)
        if run.recipe.teacher:
            yield data_steps.create_vocabulary_step(run)
        yield data_steps.create_training_data_step(run, student)
    yield from (model_steps.create_training_step(run, student) for student in run.students)


def _generate_result_steps(run: Run) -> Iterator[Step]:
    recipe = run.recipe
    yield from (result_steps.create_monotonicity_step(run, model) for model in run.models_with_tau)
    if recipe.simulate.bias_mask == "auto":
        yield result_steps.create_bias_mask_step(run)
    for name in recipe.test:
        yield from (result_steps.create_traces_step(run, name, model) for model in run.models)
    for model in run.models_to_tune:
        assert recipe.tune
        yield tuning_steps.create_policy_step(run, model, recipe.tune)
        yield from (tuning_steps.create_tuned_traces_step(run, name, model) for name in recipe.test)
    yield create_report_step(run)


def create_runner(run: Run) -> StepRunner:
    steps = [
        *_generate_teacher_steps(run),
        *_generate_student_steps(run),
        *_generate_result_steps(run),
    ]
    return StepRunner(run.workdir, steps, run.progress)
