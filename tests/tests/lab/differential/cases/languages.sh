# shellcheck shell=bash
# Language runtimes, a browser and build tools.

#: with --memory 512m
#: prints 500500 child
#: prints memory 512
#: writes java.txt
case_java() {
    cat >/tmp/Main.java <<'END'
import java.lang.management.ManagementFactory;
import java.nio.file.*;

public class Main {
    public static void main(String[] arguments) throws Exception {
        int sum = java.util.stream.IntStream.rangeClosed(1, 1000).parallel().sum();
        byte[] said = new ProcessBuilder("echo", "child").start().getInputStream().readAllBytes();
        System.out.println(sum + " " + new String(said).trim());
        var system = (com.sun.management.OperatingSystemMXBean) ManagementFactory.getOperatingSystemMXBean();
        System.out.println("memory " + (system.getTotalMemorySize() >> 20));
        Files.writeString(Path.of("out/java.txt"), System.getProperty("user.name"));
    }
}
END
    java -XX:TieredStopAtLevel=1 /tmp/Main.java
}

#: prints served /path
#: prints worker 42
#: prints changed watched
#: writes node.txt
case_node() {
    node --input-type=module - <<'END'
import { execSync } from "node:child_process";
import { once } from "node:events";
import fs from "node:fs";
import http from "node:http";
import os from "node:os";
import { Worker } from "node:worker_threads";

const server = http.createServer((request, response) => response.end(`served ${request.url}`));
await once(server.listen(80), "listening");
const [response] = await once(http.get("http://localhost/path", { agent: false }), "response");
console.log(String(await once(response, "data")));
server.close();
fs.writeFileSync("/tmp/worker.cjs", "require('worker_threads').parentPort.postMessage(42)");
console.log("worker", ...(await once(new Worker("/tmp/worker.cjs", { execArgv: [] }), "message")));
const watcher = fs.watch("/var/tmp");
fs.writeFileSync("/var/tmp/watched", "");
console.log("changed", (await once(watcher, "change"))[1]);
watcher.close();
console.log(os.userInfo().username, Object.keys(os.networkInterfaces()));
fs.writeFileSync("out/node.txt", execSync("echo child"));
END
}

#: prints 4950 child root
#: writes go.txt
case_go() {
    cat >/tmp/main.go <<'END'
package main

import (
	"fmt"
	"os"
	"os/exec"
	"os/signal"
	"syscall"
)

func main() {
	numbers, sum := make(chan int), 0
	for n := 0; n < 100; n++ {
		go func(n int) { numbers <- n }(n)
	}
	for n := 0; n < 100; n++ {
		sum += <-numbers
	}
	signals := make(chan os.Signal, 1)
	signal.Notify(signals, syscall.SIGUSR1)
	said, err := exec.Command("sh", "-c", "kill -USR1 $PPID; echo child $(whoami)").Output()
	fmt.Println(<-signals, err)
	fmt.Print(sum, " ", string(said))
	os.WriteFile("out/go.txt", said, 0o755)
}
END
    go run /tmp/main.go
}

# Its own sandbox needs namespaces, which Docker refuses too.
#: with --user app
#: prints <p id="sum">42</p>
#: prints PNG
case_chromium() {
    echo '<p id="sum"></p><script>sum.textContent = 6 * 7</script>' >/tmp/page.html
    quietly chromium-headless-shell --no-sandbox --disable-gpu --disable-software-rasterizer \
        --disable-gpu-watchdog --ipc-connection-timeout=3600 \
        --window-size=200,100 --dump-dom --screenshot=/tmp/page.png file:///tmp/page.html
    head -c 24 /tmp/page.png | od -An -c | tr -d ' '
}

#: with --user app
#: prints [0, 1, 2] 300000
case_mpi() {
    cat >/tmp/ranks.py <<'END'
from mpi4py import MPI

world = MPI.COMM_WORLD
# For a large message, Open MPI tries to read the sender's memory, and complains if it may not.
ranks, data = world.gather(world.rank), world.reduce(bytes(100_000))
if world.rank == 0:
    print(ranks, len(data))
END
    quietly mpirun --oversubscribe -n 3 python3 /tmp/ranks.py
}

#: prints [0, 1, 4, 9] shared
case_python_pools() {
    cat >/tmp/pools.py <<'END'
import asyncio, concurrent.futures, multiprocessing
from multiprocessing import shared_memory

async def child():
    process = await asyncio.create_subprocess_exec("echo", "child", stdout=asyncio.subprocess.PIPE)
    return await process.communicate()

if __name__ == "__main__":
    memory = shared_memory.SharedMemory(create=True, size=6)
    memory.buf[:] = b"shared"
    for method in "fork", "spawn", "forkserver":
        with concurrent.futures.ProcessPoolExecutor(1, multiprocessing.get_context(method)) as pool:
            print(list(pool.map(pow, range(4), [2] * 4)), bytes(memory.buf).decode())
    memory.unlink()
    print(asyncio.run(child()))
END
    python3 /tmp/pools.py
}

#: prints /opt/env
case_python_venv() {
    python3 -m venv --without-pip /opt/env
    /opt/env/bin/python -c 'import sys; print(sys.prefix)'
}

#: prints child said 7
case_perl() {
    perl -e 'my $child = open(my $pipe, "-|") // die; if (!$child) { print 7; exit } print "child said ", <$pipe>, "\n"'
}

#: prints First
#: writes clone/file
case_git() {
    export GIT_{AUTHOR,COMMITTER}_{NAME=Ann,EMAIL=ann@example.org,DATE='2024-01-01T00:00Z'}
    git init -q -b main .
    echo text >file
    git add file
    git commit -qm First
    git clone -q . /tmp/clone
    git -C /tmp/clone log --oneline
    git -C /tmp/clone checkout-index --all --prefix=/work/out/clone/
}

#: prints a b c
#: writes all
case_make() {
    printf 'out/all: a b c\n\tcat $^ | xargs | tee $@\na b c:\n\techo $@ >$@\n' >Makefile
    make --silent --jobs 3
}
