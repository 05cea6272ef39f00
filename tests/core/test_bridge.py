import os
import pickle
import signal
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra import numpy as arrays

from r_bridge import session
from r_bridge.convert import RObject
from r_bridge.errors import RCallError, RUnavailableError
from tests.support import rscript


def round_trip(value):
    return session.call("identity", x=value).value


@given(
    arrays.arrays(
        st.sampled_from([np.float64, np.float32, np.int32, np.bool_, np.uint8]),
        arrays.array_shapes(max_dims=3, min_side=0),
    )
)
def test_arrays_survive_the_trip(array):
    np.testing.assert_array_equal(round_trip(array), array)


def test_a_tall_matrix_keeps_its_rows():
    matrix = np.arange(6000, dtype=np.float32).reshape(2000, 3)
    np.testing.assert_array_equal(session.call("rowSums", x=matrix).value, matrix.sum(axis=1))


@given(st.lists(st.none() | st.just("NA") | st.text(st.characters(min_codepoint=1, codec="utf-8"))))
def test_text_survives_the_trip(text):
    assert list(round_trip(np.array(text, dtype=object))) == text


def test_missing_values_are_na_in_r_and_nan_in_python():
    frame = pd.DataFrame(
        {
            "real": [1.5, np.nan],
            "whole": pd.array([1, None], dtype="Int64"),
            "flag": pd.array([True, None], dtype="boolean"),
            "factor": pd.Categorical([10, None], categories=[10, 2]),
            "system('ls')": ["é", None],
        }
    )
    assert session.call("is.na", x=frame).value.tolist() == [[False] * 5, [True] * 5]
    assert not session.call("is.nan", x=frame["real"]).value.any()
    assert session.call("table", x=frame["factor"]).value.tolist() == [1, 0]
    back = round_trip(frame)
    assert list(back.columns) == list(frame.columns)
    assert back.isna().equals(frame.isna())
    assert list(back["factor"].cat.categories) == ["10", "2"]


def test_warnings_and_output_come_back_as_data():
    warned = []
    with session.observed_by(session.Observer(warned.append)):
        assert session.call("as.integer", x="a").warnings == ("NAs introduced by coercion",)
    assert len(warned) == 1
    assert session.call("print", x=1.5).output == "[1] 1.5"


def test_errors_and_missing_packages_are_told_apart():
    with pytest.raises(RCallError, match="non-numeric"):
        session.call("sqrt", x="a")
    with pytest.raises(RUnavailableError, match="picnc setup"):
        session.require_package("noSuchPackage")
    assert session.package_version("noSuchPackage") is None


def test_a_fitted_object_stays_in_r():
    fit = session.call("ecdf", x=np.arange(5.0)).value
    assert isinstance(fit, RObject)
    assert session.call("quantile", x=fit, probs=0.5).value[0] == 2


def test_a_fitted_object_can_be_unpickled_where_r_has_not_started():
    pickled = pickle.dumps(session.call("ecdf", x=np.arange(5.0)).value)
    code = "import pickle, sys; print(pickle.load(sys.stdin.buffer).sexp.rclass[0])"
    assert subprocess.check_output([sys.executable, "-c", code], input=pickled).strip() == b"ecdf"


def test_calls_from_threads():
    session.package_version("base")
    with ThreadPoolExecutor(4) as pool:
        sums = list(pool.map(lambda n: session.call("sum", x=np.arange(n)).value[0], range(40)))
    assert sums == [n * (n - 1) // 2 for n in range(40)]


def test_ctrl_c_stops_a_running_call_and_r_still_works():
    code = """
from r_bridge import session
loop = session.call("str2lang", s="repeat sqrt(2)").value
print(flush=True)
try:
    session.call("eval", expr=loop)
except KeyboardInterrupt:
    print(session.call("sqrt", x=9.0).value[0])
"""
    with subprocess.Popen([sys.executable, "-c", code], stdout=subprocess.PIPE, text=True) as child:
        child.stdout.readline()
        time.sleep(0.5)
        os.kill(child.pid, signal.SIGINT)
        try:
            assert child.communicate(timeout=30)[0].strip() == "3.0"
        finally:
            child.kill()


def test_a_saved_workspace_in_the_folder_is_not_loaded(tmp_path):
    rscript('secret <- 1; save.image(file.path(args, ".RData"))', tmp_path)
    code = "from r_bridge import session; print(session.call('ls', name='.GlobalEnv').value)"
    assert subprocess.check_output([sys.executable, "-c", code], cwd=tmp_path).strip() == b"[]"


def test_starting_r_leaves_the_library_path_of_later_processes_alone():
    code = "import os; from r_bridge import session; session.call('sqrt', x=1)"
    code += "; print(os.environ.get('LD_LIBRARY_PATH'))"
    environment = {key: value for key, value in os.environ.items() if key != "LD_LIBRARY_PATH"}
    assert subprocess.check_output([sys.executable, "-c", code], env=environment).strip() == b"None"
