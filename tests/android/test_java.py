"""The JobService is compiled and run on a desktop JVM, against stand-ins with the signatures of the real classes."""

import subprocess
from importlib.resources import files

from support.programs import require

STAND_INS = {
    "android.content.Context": """abstract class Context {
        public android.content.pm.PackageManager getPackageManager() {
            return new android.content.pm.PackageManager(); } }""",
    "android.content.ComponentName": "class ComponentName { public ComponentName(Context c, Class<?> k) {} }",
    "android.os.Bundle": """class Bundle {
        public String getString(String key) { return key.equals("bide.adapter") ? "notes.phone:android" : null; } }""",
    "android.content.pm.ServiceInfo": """class ServiceInfo {
        public android.os.Bundle metaData = new android.os.Bundle(); }""",
    "android.content.pm.PackageManager": """class PackageManager {
        public static final int GET_META_DATA = 128;
        @SuppressWarnings("serial") public static class NameNotFoundException extends Exception {}
        public ServiceInfo getServiceInfo(android.content.ComponentName name, int flags) throws NameNotFoundException {
            return new ServiceInfo(); } }""",
    "android.app.job.JobParameters": "class JobParameters { public int getJobId() { return 7; } }",
    "android.app.job.JobService": """abstract class JobService extends android.content.Context {
        public abstract boolean onStartJob(JobParameters job);
        public abstract boolean onStopJob(JobParameters job);
        public final void jobFinished(JobParameters job, boolean again) {
            System.out.println("finished " + again); } }""",
    "com.chaquo.python.android.AndroidPlatform": """class AndroidPlatform {
        public AndroidPlatform(android.content.Context context) {} }""",
    "com.chaquo.python.Python": """class Python {
        static boolean started;
        public static boolean isStarted() { return started; }
        public static void start(com.chaquo.python.android.AndroidPlatform platform) { started = true; }
        public static Python getInstance() { return started ? new Python() : null; }
        public PyObject getModule(String name) { return new PyObject(name); } }""",
    "com.chaquo.python.PyObject": """class PyObject {
        String path;
        PyObject(String path) { this.path = path; }
        public PyObject get(Object key) { return new PyObject(path + " " + key); }
        @SuppressWarnings("unchecked") public PyObject callAttr(String key, Object... values) {
            System.out.println(path + " " + key + " " + values[0]);
            if (values.length == 1) System.exit(0);
            ((java.util.function.Consumer<Boolean>) values[1]).accept(false);
            return null; } }""",
    "trial.Main": """class Main { public static void main(String[] words) {
        bidejobs.BideJobService service = new bidejobs.BideJobService();
        android.app.job.JobParameters job = new android.app.job.JobParameters();
        if (!service.onStartJob(job) || !service.onStopJob(job)) System.exit(1); } }""",
}


def test_the_job_service_compiles_and_passes_on_start_and_stop(tmp_path):
    from bide.android import Android

    sources = [str(files("bide.android") / "BideJobService.java")]
    for name, code in STAND_INS.items():
        package, _, short = name.rpartition(".")
        (tmp_path / f"{short}.java").write_text(f"package {package}; public {code}")
        sources.append(f"{short}.java")
    subprocess.run([require("javac"), "-Xlint:all", "-Werror", "-d", ".", *sources], cwd=tmp_path, check=True)
    said = subprocess.check_output([require("java"), "-cp", ".", "trial.Main"], cwd=tmp_path, text=True, timeout=60)
    assert said.splitlines() == [
        f"notes.phone android {Android.start_from_java.__name__} 7",
        "finished false",
        f"notes.phone android {Android.stop.__name__} 7",
    ]
