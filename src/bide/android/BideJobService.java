package bidejobs;

import android.app.job.JobParameters;
import android.app.job.JobService;
import android.content.ComponentName;
import android.content.pm.PackageManager;
import com.chaquo.python.PyObject;
import com.chaquo.python.Python;
import com.chaquo.python.android.AndroidPlatform;
import java.util.concurrent.Executor;
import java.util.concurrent.Executors;
import java.util.function.Consumer;

/** Passes start and stop on to the Python object that its "bide.adapter" meta-data names, as module:name. */
public class BideJobService extends JobService {
    // Off the main thread, and one at a time, so that a stop never overtakes its start.
    private static final Executor PYTHON = Executors.newSingleThreadExecutor();

    @Override
    public boolean onStartJob(JobParameters job) {
        if (!Python.isStarted()) {
            Python.start(new AndroidPlatform(this)); // on the main thread, where an activity would start it too
        }
        Consumer<Boolean> finished = again -> jobFinished(job, again);
        PYTHON.execute(() -> adapter().callAttr("start_from_java", job.getJobId(), finished));
        return true;
    }

    @Override
    public boolean onStopJob(JobParameters job) {
        PYTHON.execute(() -> adapter().callAttr("stop", job.getJobId()));
        return true; // Android keeps the request, in case the process dies before Python has made new ones
    }

    private PyObject adapter() {
        try {
            ComponentName self = new ComponentName(this, getClass());
            String path = getPackageManager().getServiceInfo(self, PackageManager.GET_META_DATA).metaData
                    .getString("bide.adapter");
            int colon = path.indexOf(':');
            return Python.getInstance().getModule(path.substring(0, colon)).get(path.substring(colon + 1));
        } catch (PackageManager.NameNotFoundException error) {
            throw new IllegalStateException("the manifest does not declare this service", error);
        }
    }
}
