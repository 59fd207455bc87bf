PRAGMA foreign_keys=OFF;
BEGIN TRANSACTION;
CREATE TABLE heaplapse (schema INTEGER NOT NULL);
INSERT INTO heaplapse VALUES(2);
CREATE TABLE recordings (
    id INTEGER PRIMARY KEY AUTOINCREMENT,
    uid TEXT NOT NULL, scope TEXT NOT NULL, path TEXT, host TEXT NOT NULL, command TEXT NOT NULL,
    started TEXT NOT NULL, duration_s REAL NOT NULL, interval_s REAL NOT NULL,
    mode TEXT NOT NULL, complete INTEGER NOT NULL, exit_code INTEGER, exit_signal INTEGER,
    allocations INTEGER, frees INTEGER, allocated_bytes INTEGER,
    peak_bytes INTEGER, leaked_bytes INTEGER, temporary INTEGER,
    max_rss_bytes INTEGER, cpu_s REAL,
    read INTEGER, written INTEGER, read_calls INTEGER, write_calls INTEGER,
    file_read INTEGER, file_written INTEGER, network_read INTEGER, network_written INTEGER,
    pipe_read INTEGER, pipe_written INTEGER, other_read INTEGER, other_written INTEGER,
    unattributed_read INTEGER, unattributed_written INTEGER, change_bytes INTEGER, max_memory_bytes INTEGER, max_memory_s REAL, recorder_bytes INTEGER, memory_heap INTEGER, memory_allocator INTEGER, memory_mappings INTEGER, memory_files INTEGER, memory_shared INTEGER, memory_stacks INTEGER, memory_other INTEGER, lost_bytes INTEGER, lost_blocks INTEGER, limit_bytes INTEGER, limit_peak_bytes INTEGER, oom_kills INTEGER, coarse_until_s REAL,
    UNIQUE (uid, scope)
);
INSERT INTO recordings VALUES(1,'00000000000000000000000000000007','','/runs/7.lapse','node7','./server --port 8080','2023-11-14 22:13:20.000',0.29999999999999998889,0.10000000000000000555,'stacks',1,0,NULL,2027,2020,1386000,1290048,1090000,2000,9100000,0.040000000000000000832,6400,180,12,2,5000,180,1400,0,0,0,0,0,0,0,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL);
INSERT INTO recordings VALUES(2,'85d792a9e9ba42d2d86ee4152a953442','','/runs/8.lapse','example','./version-1','2026-12-25 10:29:29.602',2.4091075960000001288,0.10000000000000000555,'stacks',1,3,NULL,302,1,1060653,1060576,12077,1,1802240,0.0030920200000000000115,3980,5,8,1,0,0,0,0,0,5,0,0,3980,0,12000,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL);
CREATE TABLE labels (
    recording INTEGER NOT NULL REFERENCES recordings ON DELETE CASCADE,
    key TEXT NOT NULL, value TEXT NOT NULL,
    PRIMARY KEY (recording, key)
) WITHOUT ROWID;
INSERT INTO labels VALUES(1,'branch','main');
CREATE TABLE sources (
    recording INTEGER NOT NULL REFERENCES recordings ON DELETE CASCADE,
    uid TEXT NOT NULL,
    PRIMARY KEY (recording, uid)
) WITHOUT ROWID;
CREATE TABLE warnings (
    recording INTEGER NOT NULL REFERENCES recordings ON DELETE CASCADE,
    kind TEXT NOT NULL, message TEXT NOT NULL
);
INSERT INTO warnings VALUES(1,'no-symbols','libwork.so has no symbols');
CREATE TABLE findings (
    recording INTEGER NOT NULL REFERENCES recordings ON DELETE CASCADE,
    kind TEXT NOT NULL, message TEXT NOT NULL, site INTEGER
);
INSERT INTO findings VALUES(1,'leak','load_index (index.c:31) left 977 KiB live at exit: none of its 4 blocks was freed.',0);
INSERT INTO findings VALUES(1,'leak','=1+1;"a",b\n\x1b[2J#0</script><img/src=x/onerror=document.title=''ran''> (onerror=document.title=''ran''>.c:1) left 87.9 KiB live at exit: none of its 3 blocks was freed.',2);
INSERT INTO findings VALUES(2,'leak','keep (version-1.c:10) in version-1 (pid 25776) left 11.7 KiB live at exit: none of its 300 blocks was freed.',1);
CREATE TABLE processes (
    recording INTEGER NOT NULL REFERENCES recordings ON DELETE CASCADE,
    process INTEGER NOT NULL, parent_process INTEGER, pid INTEGER NOT NULL,
    host TEXT NOT NULL, command TEXT NOT NULL,
    start_s REAL NOT NULL, end_s REAL, exit_code INTEGER, exit_signal INTEGER,
    allocations INTEGER, frees INTEGER, allocated_bytes INTEGER,
    peak_bytes INTEGER, leaked_bytes INTEGER, temporary INTEGER,
    max_rss_bytes INTEGER, cpu_s REAL, mapped_peak_bytes INTEGER,
    read INTEGER, written INTEGER, read_calls INTEGER, write_calls INTEGER,
    file_read INTEGER, file_written INTEGER, network_read INTEGER, network_written INTEGER,
    pipe_read INTEGER, pipe_written INTEGER, other_read INTEGER, other_written INTEGER,
    unattributed_read INTEGER, unattributed_written INTEGER, change_bytes INTEGER, max_memory_bytes INTEGER, max_memory_s REAL, recorder_bytes INTEGER, memory_heap INTEGER, memory_allocator INTEGER, memory_mappings INTEGER, memory_files INTEGER, memory_shared INTEGER, memory_stacks INTEGER, memory_other INTEGER, lost_bytes INTEGER, lost_blocks INTEGER, oom_killed INTEGER,
    PRIMARY KEY (recording, process)
) WITHOUT ROWID;
INSERT INTO processes VALUES(1,0,NULL,100,'host','./server --port 8080',0.0,0.29999999999999998889,0,NULL,2027,2020,1386000,1290048,1090000,2000,9100000,0.040000000000000000832,1048576,6400,180,12,2,5000,180,1400,0,0,0,0,0,0,0,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL);
INSERT INTO processes VALUES(2,0,NULL,25776,'example','./version-1',0.0,2.4070629970000001485,3,NULL,301,1,1060576,1060576,12000,1,1802240,0.0024473490000000001388,0,3980,5,8,1,0,0,0,0,0,5,0,0,3980,0,12000,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL);
INSERT INTO processes VALUES(2,1,0,25824,'example','./version-1',2.4058467629999999992,2.4063178960000000117,0,NULL,1,0,77,77,77,0,1282048,0.00064467099999999998103,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL);
CREATE TABLE process_labels (
    recording INTEGER NOT NULL REFERENCES recordings ON DELETE CASCADE,
    process INTEGER NOT NULL, key TEXT NOT NULL, value TEXT NOT NULL,
    PRIMARY KEY (recording, process, key)
) WITHOUT ROWID;
CREATE TABLE threads (
    recording INTEGER NOT NULL REFERENCES recordings ON DELETE CASCADE,
    thread INTEGER NOT NULL, process INTEGER NOT NULL, pid INTEGER NOT NULL, tid INTEGER NOT NULL,
    name TEXT NOT NULL, start_s REAL NOT NULL, end_s REAL,
    allocations INTEGER, frees INTEGER, allocated_bytes INTEGER, cpu_s REAL, waits INTEGER, wait_s REAL,
    read INTEGER, written INTEGER, read_calls INTEGER, write_calls INTEGER,
    file_read INTEGER, file_written INTEGER, network_read INTEGER, network_written INTEGER,
    pipe_read INTEGER, pipe_written INTEGER, other_read INTEGER, other_written INTEGER,
    unattributed_read INTEGER, unattributed_written INTEGER,
    PRIMARY KEY (recording, thread)
) WITHOUT ROWID;
INSERT INTO threads VALUES(1,0,0,100,100,'server',0.0,0.29999999999999998889,24,20,1200000,0.0,0,0.0,0,180,0,2,0,180,0,0,0,0,0,0,0,0);
INSERT INTO threads VALUES(1,1,0,100,101,'worker',0.0,0.29999999999999998889,2000,2000,96000,0.040000000000000000832,0,0.0,1400,0,10,0,0,0,1400,0,0,0,0,0,0,0);
INSERT INTO threads VALUES(1,2,0,100,102,'=1+1;"a",b\n\x1b[2J#0</script><img/src=x/onerror=document.title=''ran''>',0.0,0.29999999999999998889,3,0,90000,0.0,0,0.0,5000,0,2,0,5000,0,0,0,0,0,0,0,0,0);
INSERT INTO threads VALUES(2,0,0,25776,25776,'version-1',0.0,2.4070629970000001485,301,1,1060576,0.0024448849999999999402,0,0.0,3980,5,8,1,0,0,0,0,0,5,0,0,3980,0);
INSERT INTO threads VALUES(2,1,1,25824,25824,'version-1',2.4058467629999999992,2.4063178960000000117,1,0,77,0.00064065499999999995714,0,0.0,0,0,0,0,0,0,0,0,0,0,0,0,0,0);
CREATE TABLE timeline (
    recording INTEGER NOT NULL REFERENCES recordings ON DELETE CASCADE,
    t REAL NOT NULL,
    live_bytes INTEGER, max_live_bytes INTEGER, allocations INTEGER, frees INTEGER, allocated_bytes INTEGER,
    rss_bytes INTEGER, mapped_bytes INTEGER, cpu_s REAL,
    read INTEGER, written INTEGER, read_calls INTEGER, write_calls INTEGER,
    file_read INTEGER, file_written INTEGER, network_read INTEGER, network_written INTEGER,
    pipe_read INTEGER, pipe_written INTEGER, other_read INTEGER, other_written INTEGER,
    unattributed_read INTEGER, unattributed_written INTEGER
, memory_bytes INTEGER, memory_heap INTEGER, memory_allocator INTEGER, memory_mappings INTEGER, memory_files INTEGER, memory_shared INTEGER, memory_stacks INTEGER, memory_other INTEGER);
INSERT INTO timeline VALUES(1,0.10000000000000000555,1190000,1190048,1017,1000,1238000,9000000,1048576,0.020000000000000000416,5700,90,7,1,5000,90,700,0,0,0,0,0,0,0,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL);
INSERT INTO timeline VALUES(1,0.2000000000000000111,1290000,1290048,1010,1000,148000,9100000,1048576,0.020000000000000000416,700,90,5,1,0,90,700,0,0,0,0,0,0,0,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL);
INSERT INTO timeline VALUES(1,0.29999999999999998889,1090000,1290000,0,20,0,9100000,1048576,0.0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL);
INSERT INTO timeline VALUES(2,0.10000000000000000555,4000,4000,100,0,4000,1777664,0,0.0017462239999999999966,0,0,0,0,0,0,0,0,0,0,0,0,0,0,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL);
INSERT INTO timeline VALUES(2,0.2000000000000000111,4000,4000,0,0,0,1777664,0,0.0,3980,0,8,0,0,0,0,0,0,0,0,0,3980,0,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL);
INSERT INTO timeline VALUES(2,0.9000000000000000222,8000,8000,100,0,4000,1781760,0,6.1041000000000000531e-05,0,0,0,0,0,0,0,0,0,0,0,0,0,0,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL);
INSERT INTO timeline VALUES(2,1.6999999999999999555,12000,12000,100,0,4000,1785856,0,6.7700999999999994364e-05,0,0,0,0,0,0,0,0,0,0,0,0,0,0,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL);
INSERT INTO timeline VALUES(2,2.4091075960000001288,12000,1060576,2,1,1048653,1802240,0,0.0012170539999999999657,0,5,0,1,0,0,0,0,0,5,0,0,0,0,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL);
CREATE TABLE process_intervals (
    recording INTEGER NOT NULL REFERENCES recordings ON DELETE CASCADE,
    process INTEGER NOT NULL, t REAL NOT NULL, pid INTEGER NOT NULL,
    live_bytes INTEGER, max_live_bytes INTEGER, allocations INTEGER, frees INTEGER, allocated_bytes INTEGER,
    rss_bytes INTEGER, mapped_bytes INTEGER, cpu_s REAL,
    read INTEGER, written INTEGER, read_calls INTEGER, write_calls INTEGER,
    file_read INTEGER, file_written INTEGER, network_read INTEGER, network_written INTEGER,
    pipe_read INTEGER, pipe_written INTEGER, other_read INTEGER, other_written INTEGER,
    unattributed_read INTEGER, unattributed_written INTEGER
, memory_bytes INTEGER, memory_heap INTEGER, memory_allocator INTEGER, memory_mappings INTEGER, memory_files INTEGER, memory_shared INTEGER, memory_stacks INTEGER, memory_other INTEGER);
INSERT INTO process_intervals VALUES(1,0,0.10000000000000000555,100,1190000,1190048,1017,1000,1238000,9000000,1048576,0.020000000000000000416,5700,90,7,1,5000,90,700,0,0,0,0,0,0,0,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL);
INSERT INTO process_intervals VALUES(1,0,0.2000000000000000111,100,1290000,1290048,1010,1000,148000,9100000,1048576,0.020000000000000000416,700,90,5,1,0,90,700,0,0,0,0,0,0,0,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL);
INSERT INTO process_intervals VALUES(1,0,0.29999999999999998889,100,1090000,1290000,0,20,0,9100000,1048576,0.0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL);
INSERT INTO process_intervals VALUES(2,0,0.10000000000000000555,25776,4000,4000,100,0,4000,1777664,0,0.0017462239999999999966,0,0,0,0,0,0,0,0,0,0,0,0,0,0,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL);
INSERT INTO process_intervals VALUES(2,0,0.2000000000000000111,25776,4000,4000,0,0,0,1777664,0,0.0,3980,0,8,0,0,0,0,0,0,0,0,0,3980,0,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL);
INSERT INTO process_intervals VALUES(2,0,0.9000000000000000222,25776,8000,8000,100,0,4000,1781760,0,6.1041000000000000531e-05,0,0,0,0,0,0,0,0,0,0,0,0,0,0,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL);
INSERT INTO process_intervals VALUES(2,0,1.6999999999999999555,25776,12000,12000,100,0,4000,1785856,0,6.7700999999999994364e-05,0,0,0,0,0,0,0,0,0,0,0,0,0,0,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL);
INSERT INTO process_intervals VALUES(2,0,2.4091075960000001288,25776,12000,1060576,1,1,1048576,1802240,0,0.00057238299999999998467,0,5,0,1,0,0,0,0,0,5,0,0,0,0,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL);
INSERT INTO process_intervals VALUES(2,1,2.4091075960000001288,25824,77,77,1,0,77,1282048,0,0.00064467099999999998103,0,0,0,0,0,0,0,0,0,0,0,0,0,0,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL);
CREATE TABLE thread_intervals (
    recording INTEGER NOT NULL REFERENCES recordings ON DELETE CASCADE,
    thread INTEGER NOT NULL, t REAL NOT NULL, tid INTEGER NOT NULL,
    live_bytes INTEGER, allocations INTEGER, frees INTEGER, allocated_bytes INTEGER,
    cpu_s REAL, waits INTEGER, wait_s REAL,
    read INTEGER, written INTEGER, read_calls INTEGER, write_calls INTEGER,
    file_read INTEGER, file_written INTEGER, network_read INTEGER, network_written INTEGER,
    pipe_read INTEGER, pipe_written INTEGER, other_read INTEGER, other_written INTEGER,
    unattributed_read INTEGER, unattributed_written INTEGER
);
INSERT INTO thread_intervals VALUES(1,0,0.10000000000000000555,100,1100000,14,0,1100000,0.0,0,0.0,0,90,0,1,0,90,0,0,0,0,0,0,0,0);
INSERT INTO thread_intervals VALUES(1,1,0.10000000000000000555,101,0,1000,1000,48000,0.020000000000000000416,0,0.0,700,0,5,0,0,0,700,0,0,0,0,0,0,0);
INSERT INTO thread_intervals VALUES(1,2,0.10000000000000000555,102,90000,3,0,90000,0.0,0,0.0,5000,0,2,0,5000,0,0,0,0,0,0,0,0,0);
INSERT INTO thread_intervals VALUES(1,0,0.2000000000000000111,100,1200000,10,0,100000,0.0,0,0.0,0,90,0,1,0,90,0,0,0,0,0,0,0,0);
INSERT INTO thread_intervals VALUES(1,1,0.2000000000000000111,101,0,1000,1000,48000,0.020000000000000000416,0,0.0,700,0,5,0,0,0,700,0,0,0,0,0,0,0);
INSERT INTO thread_intervals VALUES(1,0,0.29999999999999998889,100,1000000,0,20,0,0.0,0,0.0,0,0,0,0,0,0,0,0,0,0,0,0,0,0);
INSERT INTO thread_intervals VALUES(2,0,0.10000000000000000555,25776,4000,100,0,4000,0.0017462239999999999966,0,0.0,0,0,0,0,0,0,0,0,0,0,0,0,0,0);
INSERT INTO thread_intervals VALUES(2,0,0.2000000000000000111,25776,4000,0,0,0,0.0,0,0.0,3980,0,8,0,0,0,0,0,0,0,0,0,3980,0);
INSERT INTO thread_intervals VALUES(2,0,0.9000000000000000222,25776,8000,100,0,4000,6.1041000000000000531e-05,0,0.0,0,0,0,0,0,0,0,0,0,0,0,0,0,0);
INSERT INTO thread_intervals VALUES(2,0,1.6999999999999999555,25776,12000,100,0,4000,6.7700999999999994364e-05,0,0.0,0,0,0,0,0,0,0,0,0,0,0,0,0,0);
INSERT INTO thread_intervals VALUES(2,0,2.4091075960000001288,25776,12000,1,1,1048576,0.00056991900000000000284,0,0.0,0,5,0,1,0,0,0,0,0,5,0,0,0,0);
INSERT INTO thread_intervals VALUES(2,1,2.4091075960000001288,25824,77,1,0,77,0.00064065499999999995714,0,0.0,0,0,0,0,0,0,0,0,0,0,0,0,0,0);
CREATE TABLE sites (
    recording INTEGER NOT NULL REFERENCES recordings ON DELETE CASCADE,
    site INTEGER NOT NULL,
    function TEXT, file TEXT, line INTEGER, module TEXT,
    allocations INTEGER, frees INTEGER, allocated_bytes INTEGER,
    peak_bytes INTEGER, leaked_bytes INTEGER, temporary INTEGER,
    stack INTEGER, change_bytes INTEGER, allocator TEXT, lost_bytes INTEGER, lost_blocks INTEGER, held_by TEXT,
    PRIMARY KEY (recording, site)
) WITHOUT ROWID;
INSERT INTO sites VALUES(1,0,'load_index','index.c',31,'/usr/bin/app',4,0,1000000,1000000,1000000,0,2,NULL,NULL,NULL,NULL,NULL);
INSERT INTO sites VALUES(1,1,'Cache::insert(int)','cache.cpp',88,'/usr/bin/app',20,20,200000,200000,0,0,5,NULL,NULL,NULL,NULL,NULL);
INSERT INTO sites VALUES(1,2,'=1+1;"a",b\n\x1b[2J#0</script><img/src=x/onerror=document.title=''ran''>','=1+1;"a",b\n\x1b[2J#0</script><img/src=x/onerror=document.title=''ran''>.c',1,'/usr/bin/app',3,0,90000,90000,90000,0,7,NULL,NULL,NULL,NULL,NULL);
INSERT INTO sites VALUES(1,3,'parse','parse.c',5,'/usr/bin/app',2000,2000,96000,48,0,2000,10,NULL,NULL,NULL,NULL,NULL);
INSERT INTO sites VALUES(2,0,'spike','version-1.c',14,'/src/version-1',1,1,1048576,1048576,0,1,4,0,NULL,NULL,NULL,NULL);
INSERT INTO sites VALUES(2,1,'keep','version-1.c',10,'/src/version-1',300,0,12000,12000,12000,0,6,12000,NULL,NULL,NULL,NULL);
INSERT INTO sites VALUES(2,2,'in_child','version-1.c',19,'/src/version-1',1,0,77,77,77,0,8,0,NULL,NULL,NULL,NULL);
CREATE TABLE mappings (
    recording INTEGER NOT NULL REFERENCES recordings ON DELETE CASCADE,
    site INTEGER NOT NULL,
    function TEXT, file TEXT, line INTEGER, module TEXT,
    mapped_bytes INTEGER, peak_bytes INTEGER, leaked_bytes INTEGER,
    stack INTEGER, resident_bytes INTEGER,
    PRIMARY KEY (recording, site)
) WITHOUT ROWID;
INSERT INTO mappings VALUES(1,0,'load_index','index.c',31,'/usr/bin/app',1048576,1048576,1048576,2,NULL);
CREATE TABLE stacks (
    recording INTEGER NOT NULL REFERENCES recordings ON DELETE CASCADE,
    stack INTEGER NOT NULL, frame INTEGER NOT NULL, caller INTEGER,
    PRIMARY KEY (recording, stack)
) WITHOUT ROWID;
INSERT INTO stacks VALUES(1,0,0,NULL);
INSERT INTO stacks VALUES(1,1,1,0);
INSERT INTO stacks VALUES(1,2,2,1);
INSERT INTO stacks VALUES(1,3,3,NULL);
INSERT INTO stacks VALUES(1,4,4,3);
INSERT INTO stacks VALUES(1,5,5,4);
INSERT INTO stacks VALUES(1,6,6,NULL);
INSERT INTO stacks VALUES(1,7,7,6);
INSERT INTO stacks VALUES(1,8,8,NULL);
INSERT INTO stacks VALUES(1,9,9,8);
INSERT INTO stacks VALUES(1,10,10,9);
INSERT INTO stacks VALUES(2,0,0,NULL);
INSERT INTO stacks VALUES(2,1,1,0);
INSERT INTO stacks VALUES(2,2,2,1);
INSERT INTO stacks VALUES(2,3,3,2);
INSERT INTO stacks VALUES(2,4,4,3);
INSERT INTO stacks VALUES(2,5,5,2);
INSERT INTO stacks VALUES(2,6,6,5);
INSERT INTO stacks VALUES(2,7,7,2);
INSERT INTO stacks VALUES(2,8,8,7);
CREATE TABLE frames (
    recording INTEGER NOT NULL REFERENCES recordings ON DELETE CASCADE,
    frame INTEGER NOT NULL,
    function TEXT, file TEXT, line INTEGER, module TEXT,
    PRIMARY KEY (recording, frame)
) WITHOUT ROWID;
INSERT INTO frames VALUES(1,0,'main','main.c',10,'/usr/bin/app');
INSERT INTO frames VALUES(1,1,'load_index','index.c',31,'/usr/bin/app');
INSERT INTO frames VALUES(1,2,'xmalloc','util.c',3,'/usr/bin/app');
INSERT INTO frames VALUES(1,3,'main','main.c',20,'/usr/bin/app');
INSERT INTO frames VALUES(1,4,'serve','main.c',40,'/usr/bin/app');
INSERT INTO frames VALUES(1,5,'Cache::insert(int)','cache.cpp',88,'/usr/bin/app');
INSERT INTO frames VALUES(1,6,'main','main.c',30,'/usr/bin/app');
INSERT INTO frames VALUES(1,7,'=1+1;"a",b\n\x1b[2J#0</script><img/src=x/onerror=document.title=''ran''>','=1+1;"a",b\n\x1b[2J#0</script><img/src=x/onerror=document.title=''ran''>.c',1,'/usr/bin/app');
INSERT INTO frames VALUES(1,8,'work','main.c',50,'/usr/bin/app');
INSERT INTO frames VALUES(1,9,'libwork.so+0x1070',NULL,NULL,'/usr/lib/libwork.so');
INSERT INTO frames VALUES(1,10,'parse','parse.c',5,'/usr/bin/app');
INSERT INTO frames VALUES(2,0,'_start',NULL,NULL,'/src/version-1');
INSERT INTO frames VALUES(2,1,'__libc_start_main','csu/libc-start.c',360,'/usr/lib/x86_64-linux-gnu/libc.so.6');
INSERT INTO frames VALUES(2,2,'__libc_start_call_main','sysdeps/nptl/libc_start_call_main.h',58,'/usr/lib/x86_64-linux-gnu/libc.so.6');
INSERT INTO frames VALUES(2,3,'main','version-1.c',27,'/src/version-1');
INSERT INTO frames VALUES(2,4,'spike','version-1.c',14,'/src/version-1');
INSERT INTO frames VALUES(2,5,'main','version-1.c',24,'/src/version-1');
INSERT INTO frames VALUES(2,6,'keep','version-1.c',10,'/src/version-1');
INSERT INTO frames VALUES(2,7,'main','version-1.c',29,'/src/version-1');
INSERT INTO frames VALUES(2,8,'in_child','version-1.c',19,'/src/version-1');
CREATE TABLE sizes (
    recording INTEGER NOT NULL REFERENCES recordings ON DELETE CASCADE,
    min INTEGER NOT NULL, max INTEGER NOT NULL, allocations INTEGER NOT NULL, bytes INTEGER NOT NULL,
    PRIMARY KEY (recording, min)
) WITHOUT ROWID;
INSERT INTO sizes VALUES(1,33,64,2000,96000);
INSERT INTO sizes VALUES(1,8193,16384,20,200000);
INSERT INTO sizes VALUES(1,16385,32768,3,90000);
INSERT INTO sizes VALUES(1,131073,262144,4,1000000);
INSERT INTO sizes VALUES(2,33,64,300,12000);
INSERT INTO sizes VALUES(2,65,128,1,77);
INSERT INTO sizes VALUES(2,524289,1048576,1,1048576);
CREATE TABLE files (
    recording INTEGER NOT NULL REFERENCES recordings ON DELETE CASCADE,
    path TEXT NOT NULL, kind TEXT NOT NULL,
    read INTEGER NOT NULL, written INTEGER NOT NULL, read_calls INTEGER NOT NULL, write_calls INTEGER NOT NULL
);
INSERT INTO files VALUES(1,'=1+1;"a",b\n\x1b[2J#0</script><img/src=x/onerror=document.title=''ran''>','file',5000,0,2,0);
INSERT INTO files VALUES(1,'tcp 127.0.0.1:5000','network',1400,0,10,0);
INSERT INTO files VALUES(1,'/var/log/server.log','file',0,180,0,2);
INSERT INTO files VALUES(2,'unattributed','unattributed',3980,0,8,0);
INSERT INTO files VALUES(2,'pipe','pipe',0,5,0,1);
CREATE TABLE marks (
    recording INTEGER NOT NULL REFERENCES recordings ON DELETE CASCADE,
    t REAL NOT NULL, name TEXT NOT NULL, number INTEGER NOT NULL, exact INTEGER NOT NULL,
    process INTEGER, live_bytes INTEGER
);
CREATE TABLE mapped_files (
    recording INTEGER NOT NULL REFERENCES recordings ON DELETE CASCADE,
    path TEXT NOT NULL, resident_bytes INTEGER NOT NULL
);
CREATE TABLE io_sites (
    recording INTEGER NOT NULL REFERENCES recordings ON DELETE CASCADE,
    site INTEGER NOT NULL,
    function TEXT, file TEXT, line INTEGER, module TEXT,
    path TEXT NOT NULL, kind TEXT NOT NULL,
    read INTEGER NOT NULL, written INTEGER NOT NULL, read_calls INTEGER NOT NULL, write_calls INTEGER NOT NULL,
    stack INTEGER
);
CREATE TABLE lifetimes (
    recording INTEGER NOT NULL REFERENCES recordings ON DELETE CASCADE,
    site INTEGER NOT NULL,
    function TEXT, file TEXT, line INTEGER, module TEXT,
    max_s REAL NOT NULL, blocks INTEGER NOT NULL,
    PRIMARY KEY (recording, site, max_s)
) WITHOUT ROWID;
DELETE FROM sqlite_sequence;
INSERT INTO sqlite_sequence VALUES('recordings',2);
CREATE INDEX labels_by_value ON labels (key, value);
CREATE INDEX warnings_by_recording ON warnings (recording);
CREATE INDEX findings_by_recording ON findings (recording);
CREATE INDEX timeline_by_time ON timeline (recording, t);
CREATE INDEX process_intervals_by_process ON process_intervals (recording, process);
CREATE INDEX thread_intervals_by_thread ON thread_intervals (recording, thread);
CREATE INDEX files_by_recording ON files (recording);
CREATE INDEX marks_by_time ON marks (recording, t);
CREATE INDEX mapped_files_by_recording ON mapped_files (recording);
CREATE INDEX io_sites_by_recording ON io_sites (recording, site);
COMMIT;
