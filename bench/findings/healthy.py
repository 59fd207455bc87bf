"""Real programs that have no leak, each as a shell script. judge.py defines `record`, `serve` and `load`."""

from typing import NamedTuple


class Program(NamedTuple):
    held_out: bool  # first run only once the thresholds were fixed
    script: str


def tuning(script: str) -> Program:
    return Program(False, script)


def held_out(script: str) -> Program:
    return Program(True, script)


HEALTHY = {
    "g++": tuning("record g++ -O2 -g -c $BENCH/workloads/templates.cpp"),
    "gdb": tuning("record gdb -batch -readnow /lib/x86_64-linux-gnu/libc.so.6"),
    "mpi": tuning("""
        cat > hello.c <<'END'
#include <mpi.h>
int main(void) { MPI_Init(0, 0); MPI_Barrier(MPI_COMM_WORLD); return MPI_Finalize(); }
END
        mpicc -g -o hello hello.c
        record mpirun --allow-run-as-root --oversubscribe -n 4 ./hello"""),
    "redis": tuning("""
        serve 'load redis 8000 9000' redis-server --port 8000 --save '' \\
            --maxmemory 4mb --maxmemory-policy allkeys-lru"""),
    "nginx": tuning("""
        echo 'daemon off; pid pid; events {} http { access_log off; server { listen 8000; return 200 ok; } }' > conf
        serve 'load http 8000 3000' nginx -p $PWD -c conf -e stderr"""),
    "sqlite": tuning(
        'work=".read $BENCH/workloads/sqlite_work.sql"; record sqlite3 :memory: "$work" "$work" "$work"'
    ),
    "perl": tuning("record perl $BENCH/workloads/perl_work.pl 3"),
    "python": tuning("record /usr/bin/python3 $BENCH/workloads/python_work.py 3"),
    "lru-cache": tuning("""
        cat > cache.py <<'END'
import functools, time
page = functools.lru_cache(8500)(lambda number: f"page {number} " * 20)
for number in range(10_000):
    page(number)
    if number % 50 == 0:
        time.sleep(0.01)
END
        record /usr/bin/python3 cache.py"""),
    "jq": tuning(
        "seq 400000 > in; record jq -s 'map({key: tostring, value: [.]}) | from_entries | length' in"
    ),
    "memcached": held_out("serve 'load memcached 8000 9000' memcached -u root -p 8000 -m 2 -I 512k"),
    "postgres": held_out("""
        bin=$(echo /usr/lib/postgresql/*/bin); user='unshare --user --map-user=1000'
        rm -rf data; $user $bin/initdb --no-sync -U bench data
        bench="$bin/pgbench -h 127.0.0.1 -U bench postgres"
        serve "until $bin/pg_isready -h 127.0.0.1; do sleep 0.1; done; $bench -i; $bench -c 2 -R 300 -T 4" \\
            $user $bin/postgres -D data -k '' -F"""),
    "http.server": held_out("serve 'load http 8000 1500' /usr/bin/python3 -m http.server 8000"),
    "node": held_out("""
        serve 'load http 8000 3000' node -e \\
            'require("http").createServer((_, reply) => reply.end("ok")).listen(8000)'"""),
    "javac": held_out("""
        { echo 'class Many {'; seq -f 'String m%g(int n) { return java.util.List.of(n) + ""; }' 300; echo '}'; } > Many.java
        record javac Many.java"""),
    "ruby": held_out(
        """record ruby -rjson -e 'p JSON.parse(JSON.dump((1..300000).map { {id: _1, s: "n#{_1}" * 5} })).size'"""
    ),
    "gawk": held_out("seq 2000000 > in; record gawk '{ seen[$1 \"k\"]++ } END { print length(seen) }' in"),
    "xmllint": held_out("""
        { echo '<a>'; seq -f '<b id="%.0f">text<c/></b>' 900000; echo '</a>'; } > in.xml
        record xmllint --noout in.xml"""),
    "dot": held_out("""
        { echo 'digraph {'; seq 420 | awk '{ print $1 "->" int($1 / 2) ";" $1 "->" $1 * 7 % 420 }'; echo '}'; } > in.dot
        record dot -Tsvg in.dot"""),
    "git": held_out("""
        rm -rf .git; git init -q; cp -r /usr/include/c++ /usr/include/linux .
        record sh -c 'git add . && git -c user.name=a -c user.email=a@example.org commit -qm all && git gc -q'"""),
    "rsync": held_out("rm -rf copy; record rsync -a --bwlimit=6m /usr/include/c++ /usr/include/linux copy"),
    "xz": held_out("seq 700000 > in; record xz -T2 -c in"),
    "vim": held_out(
        "seq 400000 > in; record vim -es -u NONE -c '%s/1/one/g' -c 'sort' -c 'g/7/normal Ax' -c 'q!' in"
    ),
}
