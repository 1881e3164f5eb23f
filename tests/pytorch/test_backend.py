"""`torch.compile` with our back end. Most tests run the optimised graphs with the NumPy reference."""

# ruff: noqa: E402
import copy
import gc
import json
import warnings
import weakref

import pytest

torch = pytest.importorskip("torch")

from torch import nn
from torch.nn import functional
from torch.testing import assert_close

from pipeline import KernelError
from pipeline.app import torch_backend
from pipeline.base.errors import ScheduleError
from pipeline.frontends.pytorch import capture, specialized
from tests.support import fake_cuda
from tests.support.cross import need
from tests.support.process import run_python
from tests.support.pytorch import ReferenceBuilder

pytestmark = pytest.mark.filterwarnings("error:Tilewright")


@pytest.fixture(autouse=True)
def fresh(folder):
    torch._dynamo.reset()
    torch.manual_seed(0)
    specialized._reported.clear()
    capture._warn_of_gradients.cache_clear()
    with torch.no_grad():
        yield


@pytest.fixture
def builder():
    return ReferenceBuilder()


def assert_same(actual, expected, **tolerances):
    assert_close(actual, expected, check_stride=True, **{"rtol": 1e-4, "atol": 1e-5} | tolerances)


class Block(nn.Module):
    """A transformer layer with shared key heads, a padding mask and a growing cache."""

    def __init__(self):
        super().__init__()
        self.embed, self.norm = nn.Embedding(50, 32), nn.LayerNorm(32)
        self.qkv, self.up, self.down = nn.Linear(32, 64), nn.Linear(32, 48), nn.Linear(48, 32)

    def forward(self, ids, keys, values, padding):
        x = self.embed(ids)
        q, k, v = self.qkv(self.norm(x)).unflatten(-1, (8, 8)).transpose(1, 2).split([4, 2, 2], 1)
        keys, values = torch.cat([keys, k], 2), torch.cat([values, v], 2)
        mask = torch.arange(keys.shape[2]) >= padding[:, None, None, None]
        y = functional.scaled_dot_product_attention(q, keys, values, mask, enable_gqa=True)
        x = x + y.transpose(1, 2).flatten(2)
        return self.down(functional.gelu(self.up(x)))[:, -1], keys, values


def convolutional():
    layers = [nn.Conv2d(3, 8, 3, 2, 1), nn.BatchNorm2d(8), nn.ReLU6(), nn.Conv2d(8, 8, 3, groups=8)]
    model = nn.Sequential(*layers, nn.MaxPool2d(3, 2, 1), nn.Hardswish()).eval()
    model[1].running_mean.normal_()
    return model


class TestModels:
    def test_a_decoder_is_compiled_once_for_a_growing_cache(self, monkeypatch):
        compiled, compile_graph = [], torch_backend.compile_graph
        monkeypatch.setattr(
            torch_backend, "compile_graph", lambda *given: compiled.append(given[0]) or compile_graph(*given)
        )
        model, cache = Block(), [torch.randn(2, 2, 3, 8) for _ in range(2)]
        fast = torch.compile(model, backend="tilewright", fullgraph=True)
        for tensor in cache:
            torch._dynamo.mark_dynamic(tensor, 2)
        for _ in range(5):  # The second row begins with no key that it may see.
            arguments = (torch.randint(50, (2, 1)), *cache, torch.tensor([1, 5]))
            assert_same(results := fast(*arguments), model(*arguments))
            cache = results[1:]
        assert [len(graph.sizes) for graph in compiled] == [1]
        with pytest.raises(KernelError, match="embedding"):
            fast(torch.full((2, 1), 50), *arguments[1:])

    @pytest.mark.parametrize("layout", [torch.contiguous_format, torch.channels_last])
    def test_a_convolutional_network(self, builder, layout):
        model, x = (
            convolutional().to(memory_format=layout),
            torch.randn(2, 3, 13, 12).to(memory_format=layout),
        )
        assert_same(torch.compile(model, backend=builder)(x), model(x))

    @pytest.mark.parametrize(
        ("settings", "masks"),
        [
            ({}, {"src_key_padding_mask": torch.arange(5) > torch.tensor([[2], [4]])}),
            ({"norm_first": True, "activation": "gelu"}, {"src_mask": torch.ones(5, 5).triu(1).bool()}),
        ],
    )
    def test_pytorchs_fused_encoder_layer(self, builder, settings, masks):
        layer, x = (
            nn.TransformerEncoderLayer(16, 2, 24, batch_first=True, **settings).eval(),
            torch.randn(2, 5, 16),
        )
        for parameter in layer.parameters():
            parameter.normal_(std=0.3)
        assert_same(torch.compile(layer, backend=builder)(x, **masks), layer(x, **masks))

    def test_bfloat16(self):
        model, x = nn.Sequential(nn.Linear(16, 24), nn.SiLU()).bfloat16(), torch.randn(3, 16).bfloat16()
        assert_same(torch.compile(model, backend="tilewright")(x), model(x), rtol=2e-2, atol=1e-2)


class TestSizes:
    def test_sizes_compile_again_only_when_they_part_or_outgrow_their_range(self, builder):
        def function(a, b):
            return a.sum(0) * b.shape[0] + torch.arange(b.shape[0] + 1).sum()

        fast, counts = torch.compile(function, backend=builder), []
        for m, n in [(4, 4), (9, 9), (9, 5), (7, 7), (100, 2), (3000, 2), (5, 6)]:
            a, b = torch.randn(m, 3), torch.randn(n)
            torch._dynamo.mark_dynamic(a, 0)
            torch._dynamo.mark_dynamic(b, 0)
            assert_same(fast(a, b), function(a, b), atol=1e-3)
            counts.append(len(builder.graphs))
        assert counts == [1, 1, 2, 2, 2, 3, 3]

    def test_images_of_any_size(self, builder):
        model = convolutional()
        fast = torch.compile(model, backend=builder, dynamic=True)
        for shape in [(2, 3, 17, 20), (5, 3, 24, 19)]:
            assert_same(fast(x := torch.randn(shape)), model(x))
        assert len(builder.graphs) == 1

    def test_an_integer_argument_may_be_negative(self, builder):
        fast, x = torch.compile(lambda x, n: x * n + 1, backend=builder, dynamic=True), torch.randn(4)
        assert_same(fast(x, 5), x * 5 + 1)
        with pytest.warns(UserWarning, match="aten.mul"):
            assert_same(fast(x, -3), x * -3 + 1)


class TestWeights:
    def test_they_are_packed_once_and_again_after_a_change(self, builder):
        model, x = nn.Linear(20, 12), torch.randn(3, 20)
        fast = torch.compile(model, backend=builder)
        changes = [
            lambda: None,
            lambda: model.weight[3, 4].add_(1),
            lambda: model.weight.data.mul_(2),
            lambda: model.load_state_dict(nn.Linear(20, 12).state_dict()),
            lambda: setattr(model.bias, "data", torch.randn(12)),
            lambda: setattr(model, "weight", nn.Parameter(torch.randn(12, 20))),
        ]
        for count, change in enumerate(changes, 1):
            change()
            for _ in range(2):
                assert_same(fast(x), model(x))
            assert (builder.binds, len(builder.graphs)) == (count, 1)

    def test_one_that_keeps_changing_becomes_an_input(self, builder):
        model, x = nn.Linear(20, 12), torch.randn(3, 20)
        fast = torch.compile(model, backend=builder)
        for _ in range(10):
            model.bias.add_(1)
            assert_same(fast(x), model(x))
        assert (builder.binds, len(builder.graphs[-1][0].inputs)) == (5, 2)

    def test_so_does_a_buffer_that_the_model_replaces(self, builder):
        def step(model, x):
            model.count = model.count + 1
            return model(x) * model.count

        model, x = nn.Linear(20, 12), torch.randn(3, 20)
        model.register_buffer("count", torch.zeros(12))
        fast = torch.compile(step, backend=builder)
        for count in range(1, 9):
            assert_same(fast(model, x), model(x) * count)
        assert (builder.binds, len(builder.graphs[-1][0].inputs)) == (5, 2)

    def test_instances_share_the_code_and_are_freed(self, builder):
        first, x = nn.Sequential(nn.Linear(20, 12), nn.ReLU()), torch.randn(3, 20)
        second = copy.deepcopy(first)
        second[0].weight.neg_()
        fast = torch.compile(lambda model, x: model(x), backend=builder)
        for model in (first, second) * 2:
            assert_same(fast(model, x), model(x))
        assert (builder.binds, len(builder.graphs)) == (2, 1)
        memory = weakref.ref(second[0].weight.untyped_storage())
        del model, second
        gc.collect()
        assert memory() is None

    def test_a_model_made_in_inference_mode(self, builder):
        with torch.inference_mode():
            model, x = nn.Linear(20, 12), torch.randn(3, 20)
            fast = torch.compile(model, backend=builder)
            for _ in range(2):
                model.weight.mul_(2)
                assert_same(fast(x), model(x))


class TestMemory:
    @pytest.mark.parametrize("positions", [[-3], [5, 1]])
    def test_a_cache_is_updated_in_place(self, positions):
        def step(cache, new, at):
            cache[:, at] = new
            return cache[None].sum(2)

        fast, at = torch.compile(step, backend="tilewright"), torch.tensor(positions)
        cache, new = torch.randn(2, 8, 4), torch.randn(2, len(at), 4)
        expected = cache.clone()
        assert_same(fast(cache, new, at), step(expected, new, at))
        new = new * 2
        with torch.profiler.profile() as profile:
            fast(cache, new, at)
        step(expected, new, at)
        assert_same(cache, expected)
        assert not [event for event in profile.events() if event.name == "aten::copy_"]
        with pytest.raises(KernelError):
            fast(cache, new, at + 11)

    def test_mutations_that_cannot_be_done_in_place(self, builder):
        def swap(a, b):
            old = a.clone()
            a.copy_(b)
            b.copy_(old * 2)
            b[1:3] += 1
            b[b[:, 0] > 1] = 0.5
            return old, a[0]

        a, b = torch.randn(4, 6)[:, ::2], torch.randn(3, 4).T
        p, q = a.clone(), b.clone()
        old, row = torch.compile(swap, backend=builder)(a, b)
        assert_close((old, row, a, b), (*swap(p, q), p, q))
        assert row.data_ptr() == a.data_ptr()

    def test_an_input_is_not_overwritten_while_a_view_of_it_is_read(self, builder):
        x = torch.randn(3, 3)
        expected = x + x.T
        torch.compile(lambda x: x.copy_(x + x.as_strided((3, 3), (1, 3))), backend=builder)(x)
        assert_same(x, expected)
        assert not builder.graphs[0][1]

    def test_strides_and_aliases_are_those_of_eager_mode(self):
        def function(x, y):
            z = x.exp() + y
            return z, z.T, z[1:, ::2], z[0].expand(2, -1), x.T

        fast, y = torch.compile(function, backend="tilewright"), torch.randn(5).expand(4, 5)
        x = torch.randn(5, 9)[:, 1::2].T
        results = fast(x, y)
        fast(torch.randn(5, 9)[:, 1::2].T, y)
        assert_same(results, function(x, y))
        assert len({each.untyped_storage().data_ptr() for each in results[:4]}) == 1


class TestFallbacks:
    def test_one_warning_lists_what_runs_in_pytorch(self, builder):
        def function(x):
            values, order = (x * 2).T.sort()
            return (values.lgamma() + order).relu() + torch.rand(3), torch.fft.fft(x).abs()

        fast, x = torch.compile(function, backend=builder), torch.rand(3, 4)
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always")
            for seed in range(2):
                torch.manual_seed(seed)
                results = fast(x)
                torch.manual_seed(seed)
                assert_same(results, function(x))
        [message] = [str(each.message) for each in caught if "Tilewright" in str(each.message)]
        assert all(f"aten.{name}" in message for name in ("sort", "lgamma", "rand", "abs"))
        assert "relu" not in message

    def test_a_region_that_the_compiler_refuses(self, builder):
        def refuse(*_):
            raise ScheduleError("No schedule fits.")

        builder.compile, x = refuse, torch.randn(4)
        with pytest.warns(UserWarning, match=r"aten.sin.default \(No schedule fits\)"):
            assert_same(torch.compile(lambda x: x.sin(), backend=builder)(x), x.sin())

    def test_gradients(self, builder):
        model, x = nn.Linear(4, 3), torch.randn(2, 4)
        with torch.enable_grad(), warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always")
            for rows in (x, x[:1]):
                loss = torch.compile(lambda x: model(x).square().sum(), backend=builder)(rows)
                expected = torch.autograd.grad(model(rows).square().sum(), model.weight)
                assert_same(torch.autograd.grad(loss, model.weight), expected)
        assert sum("needs gradients" in str(each.message) for each in caught) == 1


class TestOptions:
    @pytest.mark.parametrize(
        ("options", "message"),
        [
            ({"tune_second": 1}, "Did you mean 'tune_seconds'"),
            ({"overrides": "seed=1"}, "overrides is a list"),
            ({"tune_seconds": "1"}, "number of seconds"),
            ({"overrides": ["schedule_s=x"]}, "schedules"),
        ],
    )
    def test_a_wrong_option(self, options, message):
        with pytest.raises(Exception, match=message):
            torch.compile(lambda x: x + 1, backend="tilewright", options=options)(torch.ones(2))

    def test_winners_are_kept_and_used(self, folder, monkeypatch):
        kernels, compile_graph = [], torch_backend.compile_graph
        monkeypatch.setattr(
            torch_backend,
            "compile_graph",
            lambda *given: kernels.append(each := compile_graph(*given)) or each,
        )
        model, x = nn.Linear(32, 16), torch.randn(8, 32)
        quick = ["budget.trials=2", "tracking=none", "report=false", "search=random", "schedules=winners"]
        for options in ({"overrides": quick, "tune_seconds": 60}, {"overrides": [*quick, "database=none"]}):
            assert_same(torch.compile(model, backend="tilewright", options=options)(x), model(x))
        assert [each.kernels[0].origin for each in kernels] == ["the best in the schedules folder"] * 2
        [result] = folder.glob("outputs/*/result.json")
        assert json.loads(result.read_text())["seconds"] > 0


def test_cuda_tensors_run_on_the_current_stream(tmp_path):
    pytest.importorskip("cuda.bindings")
    need("cc")
    child = "from tests.pytorch.cuda_cases import main; main()"
    assert "agrees" in run_python(child, **fake_cuda.build(tmp_path))
