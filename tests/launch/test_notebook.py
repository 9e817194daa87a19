import nbclient
import nbformat
import pytest

from tests.support import QUICK, ROOT


@pytest.mark.slow
def test_the_notebook_trains_plots_and_predicts_twice_in_one_kernel(tmp_path):
    notebook = nbformat.read(ROOT / "launch/colab.ipynb", 4)
    nbformat.validate(notebook)
    (parameters,) = [
        cell for cell in notebook.cells if "parameters" in cell.metadata.get("tags", ())
    ]
    parameters.source += f"\nPLATFORM, CHANGES = 'cpu', {QUICK | {'data.workers': 1}!r}"
    notebook.cells += [nbformat.v4.new_code_cell(cell.source) for cell in notebook.cells[4::2]]
    nbclient.NotebookClient(notebook, resources={"metadata": {"path": tmp_path}}).execute()

    outputs = [output for cell in notebook.cells for output in cell.get("outputs", ())]
    shown = [output.data for output in outputs if output.output_type == "execute_result"]
    printed = "".join(output.get("text", "") for output in outputs)
    assert "step 12/12" in printed
    assert "finished already" in printed
    assert shown[:2] == shown[2:]
    assert "<table>" in shown[0]["text/html"]
    assert "data:image/png" in shown[0]["text/html"]
    assert shown[1]["text/plain"].startswith("a ?= ")
