"""torchtitan's own actors, with small models in place of the engines that need a GPU.

As a worker, it serves one host. As the driver, it runs on the workers' hosts if any are named.
"""

import asyncio
import json
import os
import sys

from monarch.actor import attach_to_workers, enable_transport, this_host
from monarch.actor import run_worker_loop_forever as serve


async def drive(workers):
    from torchtitan.rl.actors.monarch.system import MonarchActorSystem, setup_torch_elastic_env
    from torchtitan.rl.actors.system import ServiceHandle

    from harness.titan import Generator, Trainer

    trainer_host = generator_host = None
    if workers:
        enable_transport("tcp")
        hosts = attach_to_workers(ca="trust_all_connections", workers=workers)
        trainer_host, generator_host = hosts.slice(hosts=0), hosts.slice(hosts=1)
    system = MonarchActorSystem(MonarchActorSystem.Config())
    system._trainer_mesh = (trainer_host or this_host()).spawn_procs(
        {"gpus": int(os.environ["TRAINERS"])}
    )
    system._generator_meshes = [
        (generator_host or this_host()).spawn_procs({"gpus": int(os.environ["GENERATORS"])})
    ]
    for mesh in (system._trainer_mesh, *system._generator_meshes):
        await setup_torch_elastic_env(mesh)
    trainer = system._trainer = system._trainer_mesh.spawn("trainer", Trainer)
    generator = system._generator_meshes[0].spawn("generator", Generator)
    system._generators = [ServiceHandle(all_ranks=generator, rank0=generator.slice(gpus=0))]

    await system.initialize_torchstore()
    results = []
    for step in (1, 2, 3):
        await trainer.train.call(step)
        await trainer.push_model_state_dict.call()
        await generator.prefetch_model_state_dict.call()
        results.append(list((await generator.compare.call(step)).values()))
    print(f"results {json.dumps(results)}", flush=True)
    await system.stop()


if sys.argv[1] == "worker":
    serve(ca="trust_all_connections", address=sys.argv[2])
else:
    asyncio.run(drive(sys.argv[2:]))
